# SPDX-License-Identifier: Apache-2.0
"""Where the teachers sit during training. verl claims whole GPUs, so they need GPUs that it leaves free."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from pydantic import Field

from taco_reward.errors import ConfigError
from taco_reward.utils.settings import Settings
from taco_reward.verifier.config import VerifierConfig

_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")


class Layout(Settings):
    workers: int = Field(default=1, ge=1)  # verifier actors
    endpoint_gpus: int = Field(default=3, ge=0)  # held by `vllm serve` on this machine, which Ray cannot know

    def gpus_each(self, config: VerifierConfig) -> int:
        teachers = config.teachers
        return int(teachers.device != "cpu" and bool(config.weights.grounding or not teachers.judge.url))

    def check(self, config: VerifierConfig, nodes: Sequence[int], trainer_nodes: int, trainer_gpus: int) -> None:
        """`nodes` holds each machine's number of GPUs. `trainer_gpus` is for each of the trainer's machines."""
        urls = [chat.url for chat in (config.teachers.pointer, config.teachers.judge) if chat and chat.url]
        on_gpus = config.teachers.device != "cpu"
        served = self.endpoint_gpus * (on_gpus and any(urlsplit(url).hostname in _THIS_MACHINE for url in urls))
        ours = self.workers * self.gpus_each(config)
        if ours + served and sum(nodes) < trainer_nodes * trainer_gpus + ours + served:
            raise ConfigError(
                f"The GPUs do not fit: the trainer takes {trainer_nodes} × {trainer_gpus}, the verifier {ours} "
                f"(layout.workers) and its servers {served} (layout.endpoint_gpus), but Ray has {sum(nodes)}. "
                "Lower trainer.n_gpus_per_node, or serve the teachers on another machine."
            )


class RewardConfig(VerifierConfig):
    """The verifier of a training run."""

    layout: Layout = Layout()
