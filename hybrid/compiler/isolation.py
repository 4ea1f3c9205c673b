"""Calls functions in a helper process, so that a crash or a hang in them does not end the user's.

Importing TVM takes seconds, so the helper stays for a short while, in case more calls come.
"""

import atexit
import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from pkgutil import resolve_name
from typing import Any

_IDLE_SECONDS = 20
_SERVE = "import sys; from hybrid.compiler.isolation import serve; serve(int(sys.argv[1]))"


class Died(Exception):
    """The function did not return. The message is a verb phrase, such as "crashed with SIGSEGV"."""


class _Helper:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE, str(theirs.fileno())],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller to handle
            )

    def accepts(self, request: object) -> bool:
        try:
            self.connection.send(request)
            return bool(self.connection.recv())
        except (EOFError, OSError):
            return False


_lock = threading.Lock()
_helpers: dict[int, _Helper] = {}
"""By the process that started them: a forked child must not share its parent's."""


def call(function: str, *arguments: object, seconds: float) -> Any:
    """The result of the function that is named as "module:name". Arguments and result are pickled."""
    request = function, arguments, seconds
    with _lock:
        try:
            helper = _helpers.get(os.getpid())
            if helper is None or not helper.accepts(request):
                stop()
                helper = _helpers[os.getpid()] = _Helper()
                helper.accepts(request)
            return helper.connection.recv()
        except (EOFError, OSError) as error:
            status = helper.process.wait() if helper else 1
            stop()
            raise Died(_cause(status, seconds)) from error
        except BaseException:
            stop()
            raise


@atexit.register
def stop() -> None:
    """End the helper, if there is one."""
    if helper := _helpers.pop(os.getpid(), None):
        helper.connection.close()
        helper.process.kill()
        helper.process.wait()


def serve(descriptor: int) -> None:
    """The helper's main function."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # ends the process, even inside native code
    with Connection(descriptor) as connection, contextlib.suppress(EOFError):
        while connection.poll(_IDLE_SECONDS):
            name, arguments, seconds = connection.recv()
            connection.send(True)
            function = resolve_name(name)
            signal.setitimer(signal.ITIMER_REAL, seconds)
            connection.send(function(*arguments))
            signal.setitimer(signal.ITIMER_REAL, 0)


def _cause(status: int, seconds: float) -> str:
    if status == -signal.SIGALRM:
        return f"took more than {seconds:g} s"
    return f"crashed with {signal.Signals(-status).name}" if status < 0 else "failed"


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
