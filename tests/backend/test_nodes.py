# SPDX-License-Identifier: Apache-2.0
"""A real Ray cluster on loopback, whose second node cannot isolate code."""

import os

import pytest
import ray
from ray.cluster_utils import Cluster

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.nodes import require_sandbox
from taco_reward.errors import ConfigError
from taco_reward.utils.loopback import loopback_ray
from tests.support import rl_config

SMALL = {"num_cpus": 1, "object_store_memory": 100 << 20}
NO_SECCOMP = """
import errno, seccompy
rules = seccompy.Filter(default=seccompy.Action.ALLOW)
rules.errno("seccomp", errno.ENOSYS)
rules.load()
"""


@pytest.fixture
def nodes(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(NO_SECCOMP)
    with loopback_ray():
        cluster = Cluster()
        try:
            first = cluster.add_node(include_dashboard=False, **SMALL)
            ray.init(cluster.address)
            with monkeypatch.context() as patch:
                patch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
                cluster.add_node(**SMALL)
            yield sorted(ray.nodes(), key=lambda node: node["NodeID"] != first.node_id)
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.mark.long
def test_the_sandbox_is_tried_on_each_node(nodes, qwen):
    recipe = Taco(rl_config("backend=cpu"))
    require_sandbox(recipe, nodes[:1])
    with pytest.raises(ConfigError, match="on the node 127.0.0.1. This machine cannot contain"):
        require_sandbox(recipe, nodes)
    require_sandbox(Taco(rl_config("backend=cpu", "taco.tools.image_zoom_in_tool=true")), nodes)
    require_sandbox(Argos(rl_config("backend=cpu", f"actor_rollout_ref.model.path={qwen}", recipe="argos")), nodes)
