# SPDX-License-Identifier: Apache-2.0
"""The id by which verl's balancer chooses a rollout's server, and keeps to it."""

import math

from omegaconf import DictConfig


def group_route(config: DictConfig, group: str, session: int) -> str | None:
    """A group's rollouts share it, so that one server reads their prompt and its images, once.

    None under `full_determinism`, where the id reaches the engine, which takes one request of an id at a time.
    """
    rollout, trainer = config.actor_rollout_ref.rollout, config.trainer
    if rollout.full_determinism:
        return None
    gpus_each = rollout.tensor_model_parallel_size * rollout.data_parallel_size * rollout.pipeline_model_parallel_size
    servers = trainer.nnodes * trainer.n_gpus_per_node / gpus_each
    parts = math.ceil(servers / config.data.train_batch_size)  # with fewer groups than servers, some would stand idle
    return f"{group}-{session % parts}"
