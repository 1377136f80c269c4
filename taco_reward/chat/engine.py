# SPDX-License-Identifier: Apache-2.0
"""A chat model's questions, put to the decoder. For one thread only."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from taco_reward.chat.prompting import ChatCodec
from taco_reward.chat.protocol import ChatConfig, Message
from taco_reward.chat.text import continuation, gap
from taco_reward.chat.tokens import TOP, Likeliest, fold, shared_length
from taco_reward.decoding.decoder import Decoder
from taco_reward.decoding.views import remember_views
from taco_reward.decoding.weights import load_weights
from taco_reward.episode.policy import Request, Sampling
from taco_reward.errors import ConfigError, Fault

MODEL_TYPES = ("smolvlm", "idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")


def _load(name: str, device: str) -> tuple[Any, Any]:
    kind = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
    if kind not in MODEL_TYPES:
        raise ValueError(f"its type is {kind}")
    model = load_weights(AutoModelForImageTextToText, name, device, "float32" if device == "cpu" else "auto")
    return model, AutoProcessor.from_pretrained(name)


class Engine(Decoder):
    def __init__(self, config: ChatConfig, device: str) -> None:
        if device.startswith("cuda") and not torch.cuda.is_available():
            raise ConfigError(f"There is no GPU for {config.model}. Set device to cpu, or give the model a url.")
        try:
            model, processor = _load(config.model, device)
        except Exception as error:  # the Hub, safetensors and torch each have their own
            raise ConfigError(
                f"Cannot load {config.model} on {device}: {error}\n"
                "Give the Hub name or folder of a Qwen-VL or SmolVLM model, or serve the model with vLLM and set url."
            ) from error
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = False  # up to 17 tiles, each as dear as the whole
        # A judge's questions about one sample begin alike.
        super().__init__(model, processor, seed=0, prefix_cache=True)
        self._codec, self._views = ChatCodec(processor, config.max_pixels), remember_views(model)
        self._context: int = model.config.text_config.max_position_embeddings
        self._random = torch.Generator()

    def likeliest(self, message: Message) -> Likeliest:
        _, prompt = self._codec.fit(message, "", self._context)
        scores, ids = self._scores(self.read(prompt.token_ids, prompt.views, 1))[0].topk(TOP)
        return [(self._codec.decode([i]), score) for i, score in zip(ids.tolist(), scores.tolist(), strict=True)]

    def log_probs(self, message: Message, start: str, text: str) -> list[float]:
        if not text.strip():
            return []
        message, whole = self._codec.fit(message, start + text, self._context)
        before, spaced = (self._codec.message(message, start, end).token_ids for end in ("", gap(start)))
        first = shared_length(before, whole.token_ids)
        wanted = whole.token_ids[first:]  # a token that spans the joint belongs to `text`
        scores = self._scores(self.read(whole.token_ids, whole.views, len(wanted) + 1))
        return fold(scores[range(len(wanted)), wanted].tolist(), shared_length(spaced, whole.token_ids) - first)

    def write(self, message: Message, start: str, max_tokens: int, n: int, temperature: float, seed: int) -> list[str]:
        _, prompt = self._codec.fit(message, start, self._context - min(max_tokens, self._context // 2))
        room = min(max_tokens, self._context - len(prompt.token_ids))
        self._random.manual_seed(seed)
        texts = []
        for reply in self.decode([Request(prompt.token_ids, prompt.views, room, (), Sampling(temperature))] * n):
            written = [token for token in reply.token_ids if token not in self.end_ids]
            texts.append(continuation(start, self._tokenizer.decode(written, skip_special_tokens=True)))
        return texts

    def choose(self, logits: Tensor, samplings: list[Sampling], draws: Tensor) -> tuple[Tensor, Tensor]:
        """The replies to one `write` follow its own seed, whatever was asked before."""
        scores, temperature = self._scores(logits), samplings[0].temperature
        if temperature:
            picks = torch.multinomial((scores / temperature).softmax(-1), 1, generator=self._random)
        else:
            picks = scores.argmax(-1, keepdim=True)
        return picks[:, 0], scores.gather(1, picks)[:, 0]

    def _scores(self, logits: Tensor) -> Tensor:
        scores = logits.log_softmax(-1)
        if not scores.isfinite().all():
            self.prefixes.clear()  # or a retry would meet the same
            self._views.clear()
            raise Fault("The model's probabilities are not finite.")
        return scores
