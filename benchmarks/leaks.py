"""`python -m benchmarks.leaks`: whether memory, descriptors and threads stay flat in a long-lived process."""

import ctypes
import gc
import os
import pathlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

import click
import numpy as np

import hybrid
import hybrid.demo

_LIBC = ctypes.CDLL(None)


class _HeapFigures(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("words", ctypes.c_size_t * 10),)


def _heap_kib() -> int:
    """What `malloc` has handed out, from its own mappings and from its arenas."""
    words = ctypes.CFUNCTYPE(_HeapFigures)(("mallinfo2", _LIBC))().words
    return (words[4] + words[7]) // 1024


class Usage(NamedTuple):
    resident_kib: int
    heap_kib: int
    python_blocks: int
    mappings: int
    descriptors: int
    threads: int

    @classmethod
    def now(cls) -> "Usage":
        gc.collect()
        process = pathlib.Path("/proc/self")
        resident_kib = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024
        counts = (len(os.listdir(process / folder)) for folder in ("fd", "task"))
        return cls(
            resident_kib, _heap_kib(), sys.getallocatedblocks(), (process / "maps").read_text().count("\n"), *counts
        )


NOISE = Usage(resident_kib=4096, heap_kib=64, python_blocks=600, mappings=8, descriptors=0, threads=0)
"""How far each figure may move without a leak. The allocator keeps or returns free pages by the megabyte."""


def is_leak(halves: Sequence[Usage]) -> bool:
    """A leak shows in both halves of the work. One step, as when Python's table of strings doubles, is none."""
    return bool((np.min(halves, axis=0) > NOISE).any())


def growth(work: Callable[[], object], count: int) -> list[Usage]:
    """What each half of `count` rounds of work adds, after a tenth as many have filled the caches."""
    readings = []
    for rounds in count // 10 + 1, count // 2, count - count // 2:
        for _ in range(rounds):
            work()
        readings.append(Usage.now())
    return [Usage(*half) for half in np.diff(readings, axis=0).tolist()]


def zeros(model: hybrid.Model) -> list[np.ndarray]:
    return [np.zeros(tensor.shape, tensor.dtype) for tensor in model.inputs]


def load_run_and_drop(archive: pathlib.Path) -> None:
    model = hybrid.load(archive)
    model(*zeros(model))
    model.register(quantize=lambda layer, tensors, qbuffer: layer.quantize(tensors, qbuffer))
    model.map([zeros(model)] * 4)


def measure(archive: pathlib.Path, cycles: int, calls: int) -> dict[str, list[Usage]]:
    model = hybrid.load(archive)
    inputs = zeros(model)
    return {
        f"{cycles:,} cycles of load, run and drop": growth(lambda: load_run_and_drop(archive), cycles),
        f"{calls:,} calls": growth(lambda: model(*inputs), calls),
    }


@click.command(context_settings={"show_default": True})
@click.argument("archives", nargs=-1, type=click.Path(exists=True, path_type=pathlib.Path))
@click.option("--cycles", default=1000)
@click.option("--calls", default=1_000_000)
def main(archives: Sequence[pathlib.Path], cycles: int, calls: int) -> None:
    """Print how much each archive, or the bundled model, makes the process grow. The status is 1 for a leak."""
    leaks = False
    with tempfile.TemporaryDirectory() as folder:
        if not archives:
            archives = [pathlib.Path(folder, "digits.tar")]
            hybrid.compile(hybrid.demo.MODEL).save(archives[0])
        for archive in archives:
            for work, grown in measure(archive, cycles, calls).items():
                figures = (
                    f"{name} {first:+} {second:+}" for name, first, second in zip(Usage._fields, *grown, strict=True)
                )
                click.echo(f"{archive.name}, {work}, by half: {', '.join(figures)}")
                leaks |= is_leak(grown)
    sys.exit(int(leaks))


if __name__ == "__main__":
    main()
