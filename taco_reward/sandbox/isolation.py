# SPDX-License-Identifier: Apache-2.0
"""Chooses an isolation, and shuts a freshly forked process into it."""

import ctypes
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable
from types import ModuleType

import landlockpy
import psutil
import seccompy
from landlockpy import AccessFS

from taco_reward.errors import ConfigError
from taco_reward.sandbox import chroot, syscalls
from taco_reward.sandbox.config import MB, SandboxConfig

_ADVICE = (
    "Use Linux 5.13 or later with Landlock enabled (in Docker, 23 or later), or install bubblewrap and allow user "
    "namespaces, or run as root with Docker's default capabilities and a local TMPDIR that is not noexec. Only in a "
    "throwaway container, set isolation=none to run the model's code unguarded."
)
_UNSHARE = ("--unshare-user", "--unshare-net", "--unshare-ipc", "--die-with-parent")
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR
_WRITE = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_ARRANGE = AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR | AccessFS.REFER
_PR_SET_PDEATHSIG = 1
_CAPABILITY_VERSION = 0x20080522
_OPEN_FILES = 256


def available_isolation() -> str:
    """The best isolation that this machine gives: "landlock", "bubblewrap" or "chroot". Else `ConfigError`."""
    for name in ("landlock", "bubblewrap", "chroot"):
        if _works(name):
            return name
    raise ConfigError(f"This machine cannot contain model-written code. {_ADVICE}")


def choose(wanted: str) -> str:
    """Resolve "auto", and refuse an isolation that does not work here."""
    if wanted == "auto":
        return available_isolation()
    if wanted != "none" and not _works(wanted):
        raise ConfigError(f"isolation={wanted} does not work on this machine; try isolation=auto. {_ADVICE}")
    return wanted


def _works(name: str) -> bool:
    if sys.platform != "linux" or not _supported(seccompy):
        return False
    if name == "landlock":
        return _supported(landlockpy)
    if name == "chroot":
        return chroot.works()
    if shutil.which("bwrap") is None:
        return False
    return subprocess.run(["bwrap", *_UNSHARE, "--ro-bind", "/", "/", "true"], capture_output=True).returncode == 0


def _supported(binding: ModuleType) -> bool:
    try:
        return binding.supported()
    except OSError:  # an older Docker answers EPERM to a system call that it does not know
        return False


class Jail:
    """Prepared once in the server, and entered by each process that it forks. The scratch folders lie in `sessions`."""

    def __init__(self, config: SandboxConfig, readable: tuple[str, ...], sessions: str) -> None:
        self._config = config
        self._readable = readable
        self._server = os.getpid()
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._allowlist = None if config.isolation == "none" else syscalls.allowlist()
        # Both bindings run `ldconfig` on first use, which a worker would repeat, and cannot do once confined.
        _supported(landlockpy)
        self._has_seccomp = _supported(seccompy)
        self._programs = {name: shutil.which(name) or name for name in ("bwrap", "cat")}
        self._root = chroot.Root(sessions, readable, config.memory_mb * MB) if config.isolation == "chroot" else None

    def provide(self, names: Iterable[str] = ()) -> None:
        """Let the workers import the packages that have these names, and those that the server has imported."""
        if self._root is not None:
            self._root.provide(names)

    def make_scratch(self, scratch: str) -> None:
        os.mkdir(scratch, 0o700)
        if self._root is not None:
            self._root.reserve(scratch)

    def enter(self, scratch: str, limits: SandboxConfig) -> str:
        """Confine this process for good, and return the path that `scratch` now has. It must have a single thread."""
        footprint = psutil.Process().memory_info().vms
        if self._config.isolation == "bubblewrap":
            self._join_bubblewrap(scratch)
        if self._root is not None:
            scratch = self._root.enter(scratch)
        os.chdir(scratch)
        self._limit_resources(footprint, limits)
        if self._config.isolation == "landlock":
            self._restrict_files(scratch)
        if self._allowlist is not None:
            self._call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())
        # After every change of credentials, which would clear it.
        self._call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != self._server:
            raise ProcessLookupError("the server is gone")
        if self._allowlist is not None:
            syscalls.own_signals_only().load()
            self._allowlist.load()
        elif self._has_seccomp:
            syscalls.no_feigned_kills().load()
        return scratch

    def _limit_resources(self, footprint: int, limits: SandboxConfig) -> None:
        for limit, value in (
            (resource.RLIMIT_AS, footprint + limits.memory_mb * MB),
            (resource.RLIMIT_FSIZE, limits.file_mb * MB),
            (resource.RLIMIT_NOFILE, _OPEN_FILES),
            (resource.RLIMIT_SIGPENDING, 64),
            (resource.RLIMIT_CORE, 1),  # unlike 0, this also stops a dump that is piped to a crash reporter
        ):
            ceiling = resource.getrlimit(limit)[1]
            value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
            try:
                resource.setrlimit(limit, (value, value))
            except ValueError:
                if limit != resource.RLIMIT_SIGPENDING:  # gVisor refuses this one, and has a fixed limit of its own
                    raise

    def _restrict_files(self, scratch: str) -> None:
        with landlockpy.Ruleset() as rules:
            for path in self._readable:
                rules.allow_path(path, _READ if os.path.isdir(path) else AccessFS.READ_FILE)
            rules.allow_path(os.devnull, AccessFS.READ_FILE | _WRITE)
            rules.allow_path(scratch, _READ | _WRITE | _ARRANGE)
            rules.restrict()

    def _join_bubblewrap(self, scratch: str) -> None:
        """Have bubblewrap build the namespaces around `cat`, then step into them: the warm imports come along."""
        reader, writer = os.pipe()
        command = [self._programs["bwrap"], *_UNSHARE, "--info-fd", str(writer)]
        command += ["--ro-bind", self._programs["cat"], "/cat"]
        for path in self._readable:
            command += ["--dev-bind" if path.startswith("/dev/") else "--ro-bind", path, path]
        for path in ("/lib", "/lib64", "/usr/lib64"):  # where programs expect the dynamic loader
            if os.path.islink(path):
                command += ["--symlink", os.readlink(path), path]
            elif path != "/lib":
                command += ["--ro-bind-try", path, path]
        command += ["--dev-bind", os.devnull, os.devnull, "--bind", scratch, scratch, "--remount-ro", "/", "/cat"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=[writer], bufsize=0) as helper:
            assert helper.stdin and helper.stdout and helper.stderr
            os.close(writer)
            with open(reader, "rb") as info:
                helper.stdin.write(b".")
                if not helper.stdout.read(1):  # the echo proves that the mounts are in place
                    raise OSError(helper.stderr.read().decode(errors="replace").strip())
                pid = json.load(info)["child-pid"]
            spaces = [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt", "net", "ipc")]
            helper.stdin.close()
            helper.wait()
        for space in spaces:
            self._call("setns", space, 0)
            os.close(space)

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._libc, function)(*arguments) != 0:
            raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
