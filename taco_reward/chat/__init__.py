# SPDX-License-Identifier: Apache-2.0
"""Chat models, behind an OpenAI-compatible server or in this process."""

from taco_reward.chat.protocol import ChatConfig, ChatModel, Message
from taco_reward.chat.text import quote

__all__ = ["ChatConfig", "ChatModel", "Message", "open_chat", "quote"]


def open_chat(config: ChatConfig, device: str = "cpu") -> ChatModel:
    """Nothing is loaded or contacted until the model is first asked. `device` is for one in this process."""
    if config.url is None:
        from taco_reward.chat.local import LocalChat

        return LocalChat(config, device)
    from taco_reward.chat.endpoint import EndpointChat

    return EndpointChat(config)
