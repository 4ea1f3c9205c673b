"""Feeds damaged inputs to a parser in a child process, under caps on time and memory. Tests use the `fuzz` fixture."""

import dataclasses
import faulthandler
import multiprocessing
import pathlib
import random
import resource
import signal
import traceback

from tests.support.mutations import mutate_bytes
from tvm_ext.errors import Error

MOST_DEATHS = 5
BLOCKED_SECONDS = 120
_FORK = multiprocessing.get_context("fork")


@dataclasses.dataclass
class Outcome:
    accepted: int = 0
    refused: int = 0
    faults: dict[str, tuple[int, str]] = dataclasses.field(default_factory=dict)
    """For each kind of fault, the number of the first input that showed it, and its traceback."""


@dataclasses.dataclass(frozen=True)
class Campaign:
    parse: object
    samples: list
    count: int
    mutate: object = mutate_bytes
    cpu_seconds: float = 5
    memory_bytes: int = 2 << 30
    """How far the address space may grow."""

    def input(self, number):
        return self.mutate(self.samples[number % len(self.samples)], random.Random(number))

    def run(self):
        for sample in self.samples:
            self.parse(sample)  # A sample must be valid. This also does the parser's imports outside the caps.
        outcome, counters = Outcome(), _FORK.RawArray("q", 3)
        for _ in range(MOST_DEATHS):
            reader, writer = _FORK.Pipe(duplex=False)
            child = _FORK.Process(target=self._feed, args=(counters, writer), daemon=True)
            child.start()
            writer.close()
            for kind, fault in _messages(reader):
                outcome.faults.setdefault(kind, fault)
            child.join()
            number, outcome.accepted, outcome.refused = counters
            if number == self.count:
                break
            outcome.faults.setdefault(_death(child.exitcode), (number, ""))
            counters[0] += 1
        return outcome

    def _feed(self, counters, writer):
        """Counts the inputs done, accepted and refused in shared memory, where they outlive a crash."""
        pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + self.memory_bytes,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        for timer in signal.SIGPROF, signal.SIGALRM:
            signal.signal(timer, signal.SIG_DFL)  # Ends the process, even inside native code.
        seen = set()
        for number in range(counters[0], self.count):
            data = self.input(number)
            signal.setitimer(signal.ITIMER_PROF, self.cpu_seconds)
            signal.alarm(BLOCKED_SECONDS)
            try:
                self.parse(data)
                counters[1] += 1
            except Error:
                counters[2] += 1
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (kind := f"{type(error).__name__} at {frame.filename}:{frame.lineno}") not in seen:
                    seen.add(kind)
                    writer.send((kind, (number, traceback.format_exc(limit=-4)[-2000:])))
            counters[0] += 1


def _messages(reader):
    with reader:
        while True:
            try:
                yield reader.recv()
            except EOFError:
                return


def _death(exit_code):
    if -exit_code in (signal.SIGPROF, signal.SIGALRM):
        return "a hang"
    return f"a crash with {signal.Signals(-exit_code).name}" if exit_code < 0 else f"an exit with status {exit_code}"
