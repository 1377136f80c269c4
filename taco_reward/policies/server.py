# SPDX-License-Identifier: Apache-2.0
"""Connects to the `vllm serve` of `--endpoint`, and makes sure that no other model's scores pass for ours."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from taco_reward.chat.connection import Connection
from taco_reward.chat.protocol import ChatConfig
from taco_reward.errors import ConfigError, Fault

KEY_VARIABLE = "VLLM_API_KEY"  # the one that `vllm serve` reads
TURN_SECONDS = 1800  # a turn may first wait in the server's queue
GREETING_SECONDS = 60
IMPORT_SECONDS = 3  # vLLM takes longer than this from its start to reading the weights


@dataclass(frozen=True)
class Server:
    connection: Connection
    name: str  # of our model there
    context: int | None  # tokens
    is_on_cpu: bool  # as far as we can tell


async def connect(url: str, name: str | None, model: str, max_concurrent: int) -> Server:
    """With a `name`, the user vouches for the model that is served under it."""
    key = KEY_VARIABLE if os.environ.get(KEY_VARIABLE) else None
    connection = Connection(
        ChatConfig(model=model, url=url, api_key_env=key, timeout=TURN_SECONDS, max_concurrent=max_concurrent)
    )
    start = f"Start `vllm serve {Path(model).absolute() if Path(model).is_dir() else model}`"
    try:
        cards = await asyncio.wait_for(connection.models(), GREETING_SECONDS)
    except (Fault, asyncio.TimeoutError) as error:
        cause = str(error) or f"{connection.url} gave no answer in {GREETING_SECONDS} seconds."
        raise ConfigError(f"--endpoint: {cause} {start}, and export {KEY_VARIABLE} if it has a key.") from None
    for card in cards:
        process = _process_of(connection.url, card.root)
        if card.id == name if name else _is_same(card.root, model, process):
            has_gpu = any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))
            return Server(connection, card.id, card.max_model_len, is_on_cpu=bool(process) and not has_gpu)
    served = ", ".join(f"{card.id!r} from {card.root!r}" for card in cards)
    raise ConfigError(
        f"--endpoint serves {served}, and nothing shows that to be {name or model}. {start} or, if one of these is a "
        "copy of that model, set endpoint_model to its name."
    )


def _is_same(root: str | None, model: str, process: psutil.Process | None) -> bool:
    """A relative path starts in the server's working folder, which we know only if we can see its `process`."""
    if root is None:
        return False
    theirs, ours = Path(process.cwd() if process else "", root), Path(model)
    if not ours.is_dir():  # a Hub name
        return root == model and not theirs.is_dir()
    if not (theirs.is_absolute() and theirs.resolve() == ours.resolve()):
        return False
    written = max((file.stat().st_mtime for file in ours.glob("*.safetensors")), default=0)
    if process and written > process.create_time() + IMPORT_SECONDS:
        raise ConfigError(f"--endpoint was started before the weights in {model} were saved. Start it again.")
    return True


def _process_of(url: str, root: str | None) -> psutil.Process | None:
    """The server, if it runs on this machine. A tunnel or a proxy on its port does not name the model."""
    address = urlsplit(url)
    with suppress(psutil.Error):
        for socket in psutil.net_connections("tcp"):
            if socket.status != psutil.CONN_LISTEN or not socket.pid or socket.laddr[1:] != (address.port,):
                continue
            is_anywhere = socket.laddr[:1] in (("0.0.0.0",), ("::",))
            hosts = {*socket.laddr[:1], "localhost", *(("127.0.0.1", "::1") if is_anywhere else ())}
            process = psutil.Process(socket.pid)
            if address.hostname in hosts and root in (word.removeprefix("--model=") for word in process.cmdline()):
                return process
    return None
