"""Isolation on Linux: Landlock for files, seccomp for everything else. Neither needs root."""

import errno
import os
import socket
from contextlib import suppress

import landlockpy
import seccompy
from landlockpy import AccessFS, Ruleset
from seccompy import Action, ArgCmp, CmpOp, Filter

from codeprivacy.sandbox.jobs import SandboxJob

SYSTEM_PATHS = (
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/include",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/dev/random",
    "/dev/zero",
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
)
READ_FILE = AccessFS.READ_FILE | AccessFS.EXECUTE
READ_DIRECTORY = READ_FILE | AccessFS.READ_DIR
WRITE_FILE = READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
WRITE_DIRECTORY = WRITE_FILE | AccessFS.READ_DIR | AccessFS.MAKE_REG | AccessFS.MAKE_DIR | AccessFS.REFER
WRITE_DIRECTORY |= AccessFS.REMOVE_FILE | AccessFS.REMOVE_DIR

# Any other call fails with ENOSYS: sockets, tracing, mounts, and changes to a file's mode, owner or
# times, which Landlock doesn't govern.
ALLOWED_SYSCALLS = """
    read write readv writev pread64 pwrite64 open openat close close_range lseek dup dup2 dup3 pipe pipe2
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    ftruncate fsync fdatasync fcntl umask getsockname recvfrom sendto
    mmap munmap mremap mprotect madvise mincore brk membarrier
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sigaltstack restart_syscall
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2 futex
    nanosleep clock_nanosleep pause alarm setitimer getitimer
    clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getuid geteuid getgid getegid getpgrp getpgid getrusage getrlimit getrandom getcpu
    uname sysinfo sched_yield sched_getaffinity arch_prctl prctl set_tid_address set_robust_list rseq
    clone fork vfork execve wait4 exit exit_group kill tgkill setsid prlimit64
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
"""
CLONE_THREAD = 0x10000
CLONE_NAMESPACES = 0x7E020000
ALLOWED_IOCTLS = (0x541B, 0x5421, 0x5450, 0x5451)  # FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
SIGNALLING_FCNTLS = (8, 15, 1024)  # F_SETOWN, F_SETOWN_EX, F_SETLEASE
INT32_MASK = 0xFFFFFFFF
SOCKET_TYPE_MASK = 0xF


def confine_worker() -> None:
    """Load the seccomp rules that all jobs share. Jobs inherit them, so they are compiled once."""
    if not landlockpy.supported():
        raise OSError("this kernel has no Landlock (Linux 5.13 or later, with landlock in its lsm= list)")
    if not seccompy.supported():
        raise OSError("this kernel has no seccomp filters")
    syscall_filter = Filter(Action.ERRNO | errno.ENOSYS)
    for command in SIGNALLING_FCNTLS:
        syscall_filter.errno("fcntl", errno.EPERM, args=[ArgCmp(1, CmpOp.MASKED_EQ, command, INT32_MASK)])
    for request in ALLOWED_IOCTLS:
        syscall_filter.allow("ioctl", args={1: request})
    syscall_filter.errno("ioctl", errno.ENOTTY)
    syscall_filter.errno("socket", errno.EACCES)
    # asyncio needs a socket pair. A datagram pair could send to any named socket.
    syscall_filter.allow(
        "socketpair", args=[ArgCmp(1, CmpOp.MASKED_EQ, socket.SOCK_STREAM, SOCKET_TYPE_MASK)]
    )
    # Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
    for syscall, flags_index in (("open", 1), ("openat", 2)):
        for access_mode in (os.O_RDONLY, os.O_ACCMODE):
            is_truncating = ArgCmp(
                flags_index, CmpOp.MASKED_EQ, os.O_TRUNC | access_mode, os.O_TRUNC | os.O_ACCMODE
            )
            with suppress(ValueError):  # Arm lacks the older calls
                syscall_filter.errno(syscall, errno.EACCES, args=[is_truncating])
    for syscall in ALLOWED_SYSCALLS.split():
        with suppress(ValueError):
            syscall_filter.allow(syscall)
    syscall_filter.load()


def confine_job(job: SandboxJob) -> None:
    """Restrict the current process to what `job` may access, just before its program starts."""
    with Ruleset() as ruleset:
        for path in (*SYSTEM_PATHS, *job.readable_paths):
            with suppress(FileNotFoundError):
                access = READ_DIRECTORY if os.path.isdir(path) else READ_FILE  # noqa: PTH112
                ruleset.allow_path(path, access)
        ruleset.allow_path("/dev/null", WRITE_FILE)
        ruleset.allow_path(job.working_directory, WRITE_DIRECTORY)
        ruleset.restrict()

    syscall_filter = Filter(Action.ALLOW)
    for syscall in ("kill", "tgkill"):
        syscall_filter.errno(syscall, errno.EPERM, args=[ArgCmp(0, CmpOp.NE, os.getpid())])
    # setsid would leave the process group that is killed at the end.
    syscall_filter.errno("setsid", errno.EPERM)
    syscall_filter.errno("prlimit64", errno.EPERM, args=[ArgCmp(2, CmpOp.NE, 0)])
    if not job.is_compiler:
        syscall_filter.allow(
            "clone", args=[ArgCmp(0, CmpOp.MASKED_EQ, CLONE_THREAD, CLONE_THREAD | CLONE_NAMESPACES)]
        )
        for syscall in ("clone", "fork", "vfork"):
            with suppress(ValueError):
                syscall_filter.errno(syscall, errno.EAGAIN)
    syscall_filter.load()
