# SPDX-License-Identifier: Apache-2.0
"""Measures the time that a call is charged: its CPU time and its sleep, but not its wait for a core or the disk."""

import contextlib
import os
import time

from taco_reward.errors import Fault

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_ASLEEP = frozenset("SZX")  # the states in /proc of a thread that wants nothing from the machine
_DEAD = frozenset("ZX")


def patience(seconds: float) -> float:
    """The wall-clock time in which a working machine lets a call use up `seconds`."""
    return 10 * seconds + 10


class Meter:
    """Samples one worker from outside. `forks` says whether it can have child processes."""

    def __init__(self, pid: int, forks: bool) -> None:
        self._pid, self._forks = pid, forks
        self._started = self._sampled = time.monotonic()
        self._cpu = sum(map(_cpu_seconds, self._family()))
        self._was_asleep = False
        self.charged = 0.0

    @property
    def dead(self) -> bool:
        return _states(self._pid) <= _DEAD

    @property
    def asleep(self) -> bool:
        return all(_states(pid) <= _ASLEEP for pid in self._family())

    def sample(self, asleep: bool) -> None:
        """Charge the time since the last sample."""
        now, cpu = time.monotonic(), sum(map(_cpu_seconds, self._family()))
        used = max(0.0, cpu - self._cpu)  # an orphan that ends takes its time out of the sum
        # One glimpse of sleep proves little, since the worker may have waited for a core until just before it.
        self.charged += max(used, now - self._sampled) if asleep and self._was_asleep else used
        self._sampled, self._cpu, self._was_asleep = now, cpu, asleep

    def require_progress(self, seconds: float) -> None:
        """Raise `Fault` if the machine has kept the worker from using up its `seconds`."""
        if (waited := self._sampled - self._started) > patience(seconds):
            raise Fault(
                f"The machine let a sandbox call run for only {self.charged:.1f} of {waited:.0f} seconds. "
                "Free some CPU, or lower the sandbox's workers."
            )

    def _family(self) -> list[int]:
        if not self._forks:
            return [self._pid]
        family = {self._pid}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == self._pid:
                    family.add(pid)
        return list(family)


def _stat(folder: str) -> list[str]:
    """The fields of proc_pid_stat(5) from the third on, or none if the process has gone."""
    try:
        with open(f"{folder}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def _cpu_seconds(pid: int) -> float:
    """User and system time of all threads, ended ones too, and of the children that the process has waited for."""
    return sum(map(int, _stat(f"/proc/{pid}")[11:15])) / _TICKS_PER_SECOND


def _states(pid: int) -> set[str]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return set()
    return {state for thread in threads for state in _stat(f"/proc/{pid}/task/{thread}")[:1]}
