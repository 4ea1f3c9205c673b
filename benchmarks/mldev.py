"""What queue pairs cost and give: `python -m benchmarks.mldev`. All times are measured on this machine."""

import functools
import os
import pathlib
import time
from collections.abc import Callable, Sequence

import click
import numpy as np

import hybrid
from benchmarks.rounds import least_times_us
from hybrid import mldev
from hybrid.graph import Graph, Node, Tensor, constant, ops

BURST = 32


def dense(rows: int, width: int) -> hybrid.Model:
    """One MRVL layer, so that its ops are PACKED. A direct call uses one thread, as a queue pair does."""
    weights = np.random.default_rng(0).normal(0, width**-0.5, (width, width)).astype(np.float32)
    x, y = (Tensor(name, (rows, width), "float32") for name in "xy")
    node = Node(ops.Dense(), (x, constant(weights), constant(np.zeros(width, np.float32))), (y,), ("dense",))
    return hybrid.compile(Graph((x,), (y,), (node,), {"dense": "Gemm"}, ("y",)), rules="extended", threads=1)


def started(model: hybrid.Model) -> mldev.Device:
    """A device with two queue pairs, on which `model` has the id 0."""
    device = mldev.Device()
    device.configure(nb_queue_pairs=2)
    for qp_id in range(2):
        device.queue_pair_setup(qp_id, 4 * BURST)
    device.model_start(device.model_load(model))
    device.start()
    return device


def new_ops(device: mldev.Device, x: np.ndarray, count: int) -> list[mldev.Op]:
    requests = [device.op_alloc(0) for _ in range(count)]
    for op in requests:
        device.io_quantize(0, x, op.input)
    return requests


def round_trip(device: mldev.Device, bursts: Sequence[list[mldev.Op]], wait_s: float) -> Callable[[], None]:
    """Enqueue one burst on each queue pair, and take them all back. With no `wait_s`, that is by polling."""

    def run() -> None:
        left = [device.enqueue_burst(qp_id, burst) for qp_id, burst in enumerate(bursts)]
        for qp_id, count in enumerate(left):
            while count:
                count -= len(device.dequeue_burst(qp_id, count, wait_s=wait_s))

    return run


def report_times(model: hybrid.Model, rounds: int) -> None:
    x = np.random.default_rng(1).normal(size=model.inputs[0].shape).astype(np.float32)
    with started(model) as device:
        bursts = [new_ops(device, x, BURST) for _ in range(2)]
        round_trip(device, bursts, 1)()
        for op in (*bursts[0], *bursts[1]):
            np.testing.assert_array_equal(device.io_dequantize(0, op.output)[0], model(x))
        runs: dict[str, Callable[[], object]] = {"direct": lambda: model(x)}
        samples = np.stack([x] * 4 * BURST)
        for threads in 1, 2:
            runs[f"map {threads}"] = functools.partial(hybrid.Model(model.contents, threads=threads).map, samples)
        for way, wait_s in ("polling", 0), ("waiting", 1):
            runs |= {f"{way} {count}": round_trip(device, bursts[:count], wait_s) for count in (1, 2)}
        times = least_times_us(runs, rounds, round_seconds=0.005)
    click.echo(f"Dense {list(x.shape)}: a direct call takes {times['direct']:.2f} µs")
    click.echo(f"  for comparison, map on two threads gives {times['map 1'] / times['map 2']:.2f}x")
    for way in "polling", "waiting":
        one, two = times[f"{way} 1"] / BURST, times[f"{way} 2"] / (2 * BURST)
        click.echo(
            f"  {way}: an op takes {one:.2f} µs ({one - times['direct']:+.2f}); "
            f"two queue pairs give {one / two:.2f}x the throughput"
        )


def resident_kib() -> int:
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def report_endurance(model: hybrid.Model, total: int) -> None:
    """Each op carries its number, and its output is wiped, so that a lost, repeated or skipped one shows."""
    x = np.ones(model.inputs[0].shape, np.float32)
    with started(model) as device:
        free = [new_ops(device, x, 3 * BURST) for _ in range(2)]
        right = model(x).astype(np.float16).tobytes()
        sent, received, memory_kib = [0, 0], [0, 0], []
        start = time.perf_counter()
        while sum(received) < total:
            for qp_id, share in enumerate((total // 2, total - total // 2)):
                burst = free[qp_id][: min(BURST, share - sent[qp_id])]
                for number, op in enumerate(burst, sent[qp_id]):
                    op.user_ptr = number
                    op.output[0].array.fill(0)
                accepted = device.enqueue_burst(qp_id, burst)
                sent[qp_id] += accepted
                del free[qp_id][:accepted]
                for op in device.dequeue_burst(qp_id, BURST):
                    if (op.user_ptr, op.status, op.output[0].array.tobytes()) != (received[qp_id], 0, right):
                        raise click.ClickException(f"Op {received[qp_id]} of queue pair {qp_id} is wrong: {op}.")
                    received[qp_id] += 1
                    free[qp_id].append(op)
            if sum(received) >= total * (len(memory_kib) + 1) / 10:
                memory_kib.append(resident_kib())
        click.echo(
            f"{total:,} ops arrived once each and in order in {time.perf_counter() - start:.1f} s: {device.stats_get()}"
        )
        click.echo(f"  resident memory grew by {memory_kib[-1] - memory_kib[0]} KiB after the first tenth")


@click.command(help=__doc__)
@click.option("--rounds", default=60, help="Timed rounds, of which the fastest counts.")
@click.option("--ops", "total", default=1_000_000, help="The ops of the endurance run.")
def main(rounds: int, total: int) -> None:
    tiny = dense(1, 16)
    for model in tiny, dense(1, 256), dense(8, 512):
        report_times(model, rounds)
    report_endurance(tiny, total)


if __name__ == "__main__":
    main()
