# SPDX-License-Identifier: Apache-2.0
"""A real Ray cluster on loopback, whose second node is a container that cannot isolate code."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray

from recipe.argos.recipe import Argos
from recipe.taco.recipe import Taco
from taco_reward.backend.rl.nodes import require_sandbox
from taco_reward.errors import ConfigError
from taco_reward.sandbox import chroot
from taco_reward.utils.loopback import loopback_ray
from tests.sandbox import container
from tests.support import rl_config

SMALL = {"num_cpus": 1, "object_store_memory": 100 << 20}


@pytest.fixture
def nodes():
    with loopback_ray():
        address = ray.init("local", include_dashboard=False, **SMALL)["gcs_address"]
        join = [Path(sys.executable).with_name("ray"), "start", "--block", f"--address={address}"]
        join += [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
        second = subprocess.Popen(["env", "DROP=sys_chroot", sys.executable, container.__file__, *join])
        try:
            while len(ray.nodes()) < 2:
                with pytest.raises(subprocess.TimeoutExpired):
                    second.wait(0.2)
            yield sorted(ray.nodes(), key=lambda node: "node:__internal_head__" not in node["Resources"])
        finally:
            for process in psutil.Process(second.pid).children(recursive=True):
                process.kill()
            second.kill()
            second.wait()
            ray.shutdown()


@pytest.mark.long
@pytest.mark.skipif(not chroot.works(), reason="needs root, to make a container")
def test_the_sandbox_is_tried_on_each_node(nodes, qwen):
    recipe = Taco(rl_config("backend=cpu"))
    require_sandbox(recipe, nodes[:1])
    with pytest.raises(ConfigError, match="on the node 127.0.0.1. This machine cannot contain"):
        require_sandbox(recipe, nodes)
    require_sandbox(Taco(rl_config("backend=cpu", "taco.tools.image_zoom_in_tool=true")), nodes)
    require_sandbox(Argos(rl_config("backend=cpu", f"actor_rollout_ref.model.path={qwen}", recipe="argos")), nodes)
