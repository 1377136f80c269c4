# SPDX-License-Identifier: Apache-2.0
"""The seccomp allowlist: compute, threads and ordinary file access, and nothing that reaches another process."""

import contextlib
import errno
import fcntl
import mmap
import os
import signal
import termios

from seccompy import Action, ArgCmp, CmpOp, Filter

# Absent on purpose: sockets, exec, fork; pipes, memfd and System V memory, which RLIMIT_AS does not count; links;
# chmod, chown, xattr, utime and truncate by name, which Landlock does not (always) cover; locks; prctl.
_ALLOWED = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 ftruncate fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents getdents64
    getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk munmap mremap mprotect madvise futex set_robust_list set_tid_address rseq sched_yield sched_getaffinity
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    alarm setitimer getitimer pause nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    poll ppoll select pselect6 getpid getppid gettid getuid geteuid getgid getegid getrlimit getrusage getcpu
    getrandom uname sysinfo exit exit_group kill tgkill
""".split()
# The code cannot send itself these, so a worker that one of them ends was ended from outside.
OUTSIDE_SIGNALS = (
    *(signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2),  # a job scheduler's warnings
)
_CLONE_THREAD = 0x10000
_CLONE_FILES = 0x400
_INT = 0xFFFFFFFF  # the kernel ignores the upper half of an int argument


def _bits(index: int, mask: int, value: int) -> list[ArgCmp]:
    return [ArgCmp(index, CmpOp.MASKED_EQ, value, mask)]


def allowlist() -> Filter:
    """The filter that all sessions share, compiled. It leaves the target of a signal to `own_signals_only`."""
    rules = Filter(default=Action.ERRNO | errno.EPERM)
    _ban_outside_signals(rules, [])  # first, since the first rule that matches wins
    for name in _ALLOWED:
        with contextlib.suppress(ValueError):  # arm64 lacks the older calls
            rules.allow(name)
    for name, flags in (("open", 1), ("openat", 2)):
        with contextlib.suppress(ValueError):
            # Before its third version, Landlock lets a file opened without write access be truncated.
            rules.allow(name, args=_bits(flags, os.O_TRUNC, 0))
            rules.allow(name, args=_bits(flags, os.O_ACCMODE, os.O_WRONLY))
            rules.allow(name, args=_bits(flags, os.O_ACCMODE, os.O_RDWR))
    # Shared pages outlive their mapping, and so escape the memory limit.
    rules.allow("mmap", args=_bits(3, mmap.MAP_SHARED, 0))
    rules.allow("clone", args=_bits(0, _CLONE_THREAD | _CLONE_FILES, _CLONE_THREAD | _CLONE_FILES))
    rules.errno("clone3", errno.ENOSYS)  # its flags are hidden in memory; libc then falls back to clone
    rules.allow("prlimit64", args={0: 0, 2: 0})
    for command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL):
        rules.allow("fcntl", args={1: command})
    for request in (termios.FIOCLEX, termios.FIONCLEX):
        rules.allow("ioctl", args={1: request})
    rules.errno("ioctl", errno.ENOTTY)
    _ = rules.program
    return rules


def own_signals_only() -> Filter:
    """Lets this process signal itself alone."""
    rules = Filter(default=Action.ALLOW)
    for name in ("kill", "tgkill"):
        rules.errno(name, errno.EPERM, args=[ArgCmp(0, CmpOp.NE, os.getpid())])
    return rules


def no_feigned_kills() -> Filter:
    """The one filter for unconfined code, which may still kill its children."""
    rules = Filter(default=Action.ALLOW)
    for target in (os.getpid(), -os.getpid(), 0):
        _ban_outside_signals(rules, _bits(0, _INT, target & _INT))
    return rules


def _ban_outside_signals(rules: Filter, target: list[ArgCmp]) -> None:
    """Keep the code from feigning a kill or a stop from outside, and from waking itself between calls."""
    for name, index in (("kill", 1), ("tgkill", 2)):
        for number in (*OUTSIDE_SIGNALS, signal.SIGSTOP, signal.SIGCONT):
            rules.errno(name, errno.EPERM, args=[*target, *_bits(index, _INT, number)])
