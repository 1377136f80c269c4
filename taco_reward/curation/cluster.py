# SPDX-License-Identifier: Apache-2.0
"""Runs a job on Ray Data: on a Ray of its own that stays on loopback, or on a cluster."""

import os
import pickle
import socket
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from taco_reward.curation.config import CurationConfig
from taco_reward.curation.row_state import Outcome
from taco_reward.curation.worker import Job, Worker
from taco_reward.errors import ConfigError, Fault

BATCHES_AT_ONCE = 2  # in a worker, so that one slow row does not leave the servers idle
MAX_RESTARTS = 2  # Ray Data would restart for ever a worker that runs out of memory
OBJECT_STORE_BYTES = 1 << 30
LOG = "ray.log"
LEAST_RAY = "2.60"  # training takes any that verl does


@contextmanager
def outcomes_on_ray(job: Job, rows: int, address: str | None) -> Iterator[Iterator[Outcome]]:
    """Each row's outcome, in the input's order."""
    # Both are read on import. Without the first, a call after the shutdown would start a new Ray, not on loopback.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    import ray
    import ray.data

    from taco_reward.utils.loopback import loopback_ray

    if Version(ray.__version__) < Version(LEAST_RAY):
        raise ConfigError(f"Curation needs Ray {LEAST_RAY} or later, and this is {ray.__version__}. Upgrade it.")
    config, cores = job.config, len(os.sched_getaffinity(0))
    cpus = config.worker_cpus or (1 if address else max(1, cores // config.workers))
    own = {"num_cpus": cpus * config.workers, "object_store_memory": OBJECT_STORE_BYTES, "include_dashboard": False}
    if address:
        _reach(address)
    with _output_to(job.cache / LOG), nullcontext() if address else loopback_ray():
        try:
            try:
                ray.init(address or "local", log_to_driver=False, **({} if address else own))
            except Exception as error:  # a start that times out raises this very class
                raise Fault(f"Ray did not start: {error}\nIts messages are in {job.cache / LOG}.") from None
            _check_room(config, cpus, ray.cluster_resources())
            with closing(_stream(job, rows, cpus)) as outcomes:  # Ray Data must stop while Ray still runs
                yield outcomes
        except ray.exceptions.RayError as error:
            raise Fault(f"Ray failed: {str(error)[-600:]}\nIts messages are in {job.cache / LOG}.") from None
        finally:
            ray.shutdown()


def _stream(job: Job, rows: int, cpus: int) -> Generator[Outcome, None, None]:
    import ray.data

    context, config = ray.data.DataContext.get_current(), job.config
    context.execution_options.preserve_order = True
    context.execution_no_progress_timeout_s = -1  # a download or a slow model can outlast it, and each call has its own
    context.enable_progress_bars = context.print_on_execution_start = False

    # Blocks of positions need no task to read them, so workers that hold every CPU cannot starve one.
    batches = [{"start": n, "stop": min(n + config.batch_size, rows)} for n in range(0, rows, config.batch_size)]
    curated = ray.data.from_items(batches, override_num_blocks=len(batches)).map(
        Worker,
        fn_constructor_args=[job],
        compute=ray.data.ActorPoolStrategy(size=config.workers, max_concurrent_calls_per_actor=BATCHES_AT_ONCE),
        num_cpus=cpus,
        num_gpus=int(config.needs_gpu()),
        max_restarts=MAX_RESTARTS,
    )
    with closing(iter(curated.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0))) as blocks:
        for block in blocks:
            for outcomes in block["outcomes"].to_pylist():
                yield from pickle.loads(outcomes)


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """No logging setting silences Ray: it prints, and its native code writes to the descriptor."""
    screen = os.dup(2)
    with log.open("w") as file:
        os.dup2(file.fileno(), 2)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stderr.flush()
        os.dup2(screen, 2)
        os.close(screen)


def _reach(address: str) -> None:
    """Ray would try a wrong address for minutes."""
    if address == "auto":
        return
    try:
        target = urlsplit(f"//{address}")
        if "/" in address or not (target.hostname and target.port):
            raise ValueError("it is not HOST:PORT")
        socket.create_connection((target.hostname, target.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise ConfigError(f"--address {address}: {error}. Give the Ray head's HOST:PORT, or auto.") from None


def _check_room(config: CurationConfig, cpus: int, resources: dict[str, Any]) -> None:
    """Ray would wait for ever."""
    if config.needs_gpu() and (gpus := resources.get("GPU", 0)) < config.workers:
        raise ConfigError(
            f"Each of workers={config.workers} needs a GPU for its models, but Ray has {gpus:g}. "
            "Lower workers, or use `--profile cpu`."
        )
    if (found := resources.get("CPU", 0)) < cpus * config.workers:
        raise ConfigError(
            f"workers={config.workers} need worker_cpus={cpus} each, but Ray has {found:g}. Lower either."
        )
