# mypy: disable-error-code="empty-body"
"""What native code takes from the C library."""

import time

from tvm_ext.codegen.core.language import Int32, Words, external, local

_SIGNAL_SET_WORDS = 16
_SIG_SETMASK = 2


# fmt: off
@external
def aligned_alloc(alignment: int, size_bytes: int) -> int: ...
@external
def free(address: int) -> None: ...
@external
def memcpy(destination: int, source: int, size_bytes: int) -> int: ...
@external
def memset(destination: int, byte: int, size_bytes: int) -> int: ...
@external
def memcmp(left: int, right: int | Words, size_bytes: int) -> Int32: ...
@external
def strcmp(left: int, right: bytes) -> Int32: ...
@external
def strncat(destination: int, source: int, most_bytes: int) -> int: ...
@external
def clock_gettime(clock: int, result: Words) -> Int32: ...
@external
def sched_yield() -> Int32: ...
@external
def sem_init(semaphore: int, between_processes: int, value: int) -> Int32: ...
@external
def sem_post(semaphore: int) -> Int32: ...
@external
def sem_wait(semaphore: int) -> Int32: ...
@external
def sigfillset(signals: Words) -> Int32: ...
@external
def pthread_sigmask(how: int, signals: Words, previous: Words) -> Int32: ...
@external
def pthread_create(thread: Words, attributes: int, function: int, argument: int) -> Int32: ...
@external
def pthread_key_create(key: int, destructor: int) -> Int32: ...
@external
def pthread_getspecific(key: int) -> int: ...
@external
def pthread_setspecific(key: int, value: int) -> Int32: ...
@external
def read(descriptor: int, destination: int, most_bytes: int) -> int: ...
@external
def write(descriptor: int, source: int, most_bytes: int) -> int: ...
@external
def dlsym(library: int, name: int) -> int: ...
@external
def setrlimit(resource: int, limits: Words) -> Int32: ...
@external
def _exit(status: int) -> None: ...
# fmt: on


def allocate(size_bytes: int) -> int:
    """Memory that is aligned to 64 bytes, or 0."""
    return aligned_alloc(64, (size_bytes | 63) + 1)


def now_ns() -> int:
    clock = local(Words, 2)
    clock_gettime(time.CLOCK_MONOTONIC, clock)
    return clock[0] * 1_000_000_000 + clock[1]


def start_thread(function: int, argument: int) -> int:
    """A new thread's handle, or 0. It takes no signals, which thus still reach the threads that expect them."""
    signals, previous, thread = local(Words, _SIGNAL_SET_WORDS), local(Words, _SIGNAL_SET_WORDS), local(Words)
    sigfillset(signals)
    pthread_sigmask(_SIG_SETMASK, signals, previous)
    failed = pthread_create(thread, 0, function, argument)
    pthread_sigmask(_SIG_SETMASK, previous, signals)
    return 0 if failed else thread[0]
