# SPDX-License-Identifier: Apache-2.0
"""Keep a local Ray on this machine.

Left alone, it binds to the outside address and asks the cloud metadata addresses which provider it is on, even with
usage statistics and the dashboard off. It skips that look-up only if it finds a cluster config in the home folder.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from huggingface_hub.constants import HF_HOME
from ray._private import ray_constants


@contextmanager
def loopback_ray() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="taco-ray-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "HF_HOME": HF_HOME,
            "NETRC": os.environ.get("NETRC", str(Path.home() / ".netrc")),  # where wandb keeps its login
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_worker_prestart": "0",  # or 16 logical CPUs start 16 idle processes
            "DIST_INIT_METHOD": f"file://{home}/group",  # torch's TCP store listens everywhere and asks the resolver
        }
        # Ray read its variable when Hydra imported verl to find the configs, before the backend was known.
        with patch.dict(os.environ, environment), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
