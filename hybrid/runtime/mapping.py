"""Many samples on many cores. Each chunk of samples is one native call on a one-thread context."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hybrid.graph import Tensor, samples
from hybrid.runtime.executor import Executor
from hybrid.runtime.progress import ProgressBar

_LONGEST_CHUNK_SECONDS = 0.02
"""How long Ctrl-C and the progress bar may have to wait, unless one sample takes longer."""
_SHORTEST_CHUNK_SECONDS = 0.0002
"""Less work than this does not repay the cost of handing it over."""
_LARGEST_CHUNK_BYTES = 4 << 20


class _Chunk(NamedTuple):
    """Arrays whose first axis counts samples. The inputs still have the caller's types and strides."""

    size: int
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


def map_samples(executor: Executor, given: samples.Samples) -> list[np.ndarray]:
    """One array for each output, whose first axis counts samples."""
    job, inputs, outputs = _Job(executor), executor.inputs, executor.outputs
    arrays = samples.stacked(given, inputs)
    if arrays:
        results = _room(outputs, len(arrays[0]))
        job.run(job.slices(arrays, results), len(arrays[0]))
    else:
        parts = [_room(outputs, 0)]
        job.run(job.gathered(given, parts), samples.count(given, inputs))
        results = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return [result[:, 0] if result.shape[1:2] == (1,) else result for result in results]


def _room(tensors: Sequence[Tensor], count: int) -> list[np.ndarray]:
    return [np.empty((count, *tensor.shape), tensor.dtype) for tensor in tensors]


class _Job:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._pool = executor.serial_contexts
        self._inputs = executor.inputs
        self._outputs = executor.outputs
        self._threads = executor.threads
        self._most_samples = _LARGEST_CHUNK_BYTES // max(1, sum(tensor.size_bytes for tensor in self._inputs))

    @property
    def _sample_seconds(self) -> float:
        return self._executor.sample_seconds or _LONGEST_CHUNK_SECONDS

    def run(self, chunks: Iterable[_Chunk], total: int | None) -> None:
        """The calling thread makes the chunks, keeps each helper one chunk ahead, and runs the rest itself."""
        is_short = total is not None and total * self._sample_seconds < 3 * _SHORTEST_CHUNK_SECONDS
        backlog = 0 if is_short else 2 * (self._threads - 1)
        helpers = ThreadPoolExecutor(max(1, self._threads - 1), "hybrid-map")
        pending: dict[Future[None], _Chunk] = {}
        done = 0
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(helpers.shutdown, cancel_futures=True)
            bar = cleanup.enter_context(contextlib.closing(ProgressBar(total)))
            for chunk in chunks:
                for future in [future for future in pending if future.done()]:
                    future.result()
                    done += pending.pop(future).size
                if len(pending) < backlog:
                    pending[helpers.submit(self._run_chunk, chunk)] = chunk
                else:
                    self._run_chunk(chunk)
                    done += chunk.size
                bar.show(done)
            for future, chunk in reversed(pending.items()):
                if future.cancel():
                    self._run_chunk(chunk)
                else:
                    future.result()

    def slices(self, arrays: list[np.ndarray], results: list[np.ndarray]) -> Iterator[_Chunk]:
        """Chunks shrink towards the end, so that all threads finish together."""
        start, count = 0, len(arrays[0])
        while start < count:
            part = slice(start, min(count, start + self._chunk_size(count - start)))
            yield _Chunk(part.stop - start, [array[part] for array in arrays], [result[part] for result in results])
            start = part.stop

    def gathered(self, given: samples.Samples, parts: list[list[np.ndarray]]) -> Iterator[_Chunk]:
        """Chunks of an iterable, whose outputs are added to `parts`. Its items are copied, as it may reuse them."""
        calls = samples.each(given, self._inputs)
        total = 0
        while True:
            # Growing slowly keeps the last chunks small beside the whole, whose size is not known.
            limit = self._chunk_size(total)
            blocks, size = _room(self._inputs, limit), 0
            for call in itertools.islice(calls, limit):
                for position, array in enumerate(call):
                    blocks[position][size] = array
                size += 1
            if not size:
                return
            total += size
            parts.append(_room(self._outputs, size))
            yield _Chunk(size, [block[:size] for block in blocks], parts[-1])

    def _chunk_size(self, among: int) -> int:
        """Half of one thread's share of `among` samples, within the bounds on a chunk."""
        least, most = (int(s / self._sample_seconds) for s in (_SHORTEST_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS))
        return max(1, min(max(among // (2 * self._threads), least), most, self._most_samples))

    def _run_chunk(self, chunk: _Chunk) -> None:
        inputs = list(map(samples.converted, chunk.inputs, self._inputs))
        with self._pool.borrowed() as context:
            start = time.perf_counter()
            context.run_samples(inputs, chunk.outputs)
            self._executor.sample_seconds = (time.perf_counter() - start) / chunk.size
