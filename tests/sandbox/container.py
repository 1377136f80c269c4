# SPDX-License-Identifier: Apache-2.0
"""Runs a command with the rights of root in an unprivileged Docker container, on a kernel without Landlock.

    python tests/sandbox/container.py python -m pytest tests/sandbox

DROP names further capabilities to drop. UNKNOWN is the error for a system call that the kernel lacks: ENOSYS, or EPERM
as Docker answered before version 20.10.
"""

import ctypes
import errno
import os
import sys

from seccompy import Action, ArgCmp, CmpOp, Filter

CAPABILITIES = {
    **dict(chown=0, dac_override=1, fowner=3, fsetid=4, kill=5, setgid=6, setuid=7, setpcap=8),
    **dict(net_bind_service=10, net_raw=13, sys_chroot=18, mknod=27, audit_write=29, setfcap=31),
}
BLOCKED = "unshare setns mount umount2 pivot_root ptrace bpf open_by_handle_at userfaultfd".split()
NEWER = "landlock_create_ruleset landlock_add_rule landlock_restrict_self openat2 close_range pidfd_getfd".split()
CLONE_NEWUSER, PR_CAPBSET_DROP = 0x10000000, 24

if __name__ == "__main__":
    kept = {number for name, number in CAPABILITIES.items() if name not in os.environ.get("DROP", "").split()}
    for number in set(range(64)) - kept:  # a program that root starts gets what is left
        ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, number, 0, 0, 0)
    rules = Filter(default=Action.ALLOW)
    for name in BLOCKED:
        rules.errno(name, errno.EPERM)
    rules.errno("clone", errno.EPERM, args=[ArgCmp(0, CmpOp.MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER)])
    rules.errno("clone3", errno.ENOSYS)
    for name in NEWER:
        rules.errno(name, getattr(errno, os.environ.get("UNKNOWN", "ENOSYS")))
    rules.errno("linkat", errno.EXDEV)  # as if each folder were on a file system of its own
    if os.uname().machine == "x86_64":
        rules.errno("link", errno.EXDEV)
    rules.load()
    os.execvp(sys.argv[1], sys.argv[1:])
