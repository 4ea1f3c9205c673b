"""Each of many convolution shapes, as a share of this core's measured peak."""

import dataclasses
import functools
import math
import random
import statistics

import click
import numpy as np

from benchmarks.rounds import least_times_us
from benchmarks.summary import markdown
from hybrid.graph import Graph, Node, Quantization, Tensor, constant, ops
from hybrid.graph.serialization import encode
from hybrid.lowering.programs import load_programs
from tvm_ext import cpus
from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import Module
from tvm_ext.codegen.kernels.products import Arithmetic
from tvm_ext.native.memory import aligned_copy
from tvm_ext.native.plans import Code, LoadedPlan, link_build
from tvm_ext.plan import FIRST_TENSOR, Build, Call, Operand, Plan
from tvm_ext.sizes import ceil_div, round_up


@dataclasses.dataclass(frozen=True)
class Shape:
    size: tuple[int, int]
    channels: int
    outputs: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    batch: int = 1

    @property
    def kind(self) -> str:
        return "dense" if self.groups == 1 else "depthwise" if self.groups == self.channels else "grouped"

    def __str__(self) -> str:
        options = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups, "batch": self.batch}
        named = "".join(f", {name} {value}" for name, value in options.items() if value > 1)
        return "{}x{}, {} to {}, kernel {}x{}".format(*self.size, self.channels, self.outputs, *self.kernel) + named

    def graph(self, dtype: str) -> Graph:
        """With "same" padding and ReLU."""
        generator, shape = np.random.default_rng(0), (self.outputs, *self.kernel, self.channels // self.groups)
        before = [self.dilation * (taps // 2) for taps in self.kernel]
        op = ops.Conv(
            self.groups, strides=(self.stride,) * 2, dilations=(self.dilation,) * 2, padding=(*before, *before), low=0
        )
        weights, spread = generator.normal(0, 30, shape).clip(-127, 127), 30 * math.sqrt(math.prod(shape[1:]))
        scales = (
            [Quantization(1.0, -128), Quantization(1.0), Quantization(spread, -128)] if dtype == "int8" else [None] * 3
        )
        x = Tensor("x", (self.batch, *self.size, self.channels), dtype, scales[0])
        y = Tensor("y", (self.batch, *(ceil_div(n, self.stride) for n in self.size), self.outputs), dtype, scales[2])
        bias = constant(np.zeros(self.outputs, "int32" if dtype == "int8" else "float32"))
        return Graph((x,), (y,), (Node(op, (x, constant(weights.astype(dtype), "", scales[1]), bias), (y,)),))


def random_shape(choices: random.Random) -> Shape:
    size = choices.choice([5, 7, 9, 13, 17, 19, 27, 35, 38, 55, 75]), choices.choice([5, 7, 11, 13, 17, 23, 35, 50, 75])
    channels, outputs = (choices.choice([3, 12, 17, 24, 35, 48, 58, 72, 100, 116, 160, 203, 320]) for _ in range(2))
    kernel = choices.choice([(1, 1), (1, 1), (3, 3), (3, 3), (5, 5), (1, 7), (7, 1), (7, 7)])
    stride, dilation = choices.choice([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2)]) if kernel != (1, 1) else (1, 1)
    groups = choices.choice([1, 1, 1, 1, 2, 4, 32, channels, channels, channels])
    if groups == channels and kernel != (1, 1):
        outputs = channels
    else:
        groups = 1 if groups == channels else groups
        channels, outputs = (round_up(count, 4 * groups) if groups > 1 else count for count in (channels, outputs))
    return Shape(size, channels, outputs, kernel, stride, dilation, groups, choices.choice([1, 1, 1, 2, 3, 8]))


@dataclasses.dataclass(frozen=True)
class Multiplies:
    """A kernel of nothing but independent multiplies."""

    arithmetic: Arithmetic
    items: int = 20_000
    chains: int = 12

    def emit(self, k: Builder) -> None:
        memory, dtype = k.operand(), self.arithmetic.sum_type
        cells = [memory + i * k.isa.vector_bytes for i in range(self.chains)]
        factor, sums = memory.load(dtype, k.isa.lanes), [k.variable(cell.load(dtype, k.isa.lanes)) for cell in cells]
        for _ in k.items():
            for total in sums:
                # A product that depends on the sum cannot be moved out of the loop.
                previous = total.get()
                total.set(self.arithmetic.instruction(k.isa)(previous, factor, previous))
        for cell, total in zip(cells, sums, strict=True):
            cell.store(total.get())


def peak_run(cpu: cpus.Cpu, dtype: str) -> tuple[functools.partial, int]:
    """A function to time, and its multiply-adds."""
    module = Module(cpu)
    integers = Arithmetic.BYTES if module.isa.dot_bytes_type else Arithmetic.WORDS
    kernel = Multiplies(integers if dtype == "int8" else Arithmetic.FLOATS)
    plan = Plan((Call(module.add(kernel)[0], "peak", (), (Operand(FIRST_TENSOR, 0),), kernel.items),))
    code = Code(link_build(Build(module.compile(), b"", (plan,))), np.zeros(0, np.uint8), [plan])
    run = functools.partial(LoadedPlan(code, plan, 0, 1).runner().run, [np.zeros(1024, np.uint8)])
    return run, kernel.items * kernel.chains * module.isa.lanes * kernel.arithmetic.value


def share_of_peak(shape: Shape, dtype: str, cpu: cpus.Cpu, peak: tuple[functools.partial, int]) -> float:
    """Counts the multiply-adds of the direct method, so Winograd's can pass 1."""
    graph = shape.graph(dtype)
    [program] = load_programs([encode(graph)], cpu)
    runner = program.runner(1)
    arrays = [aligned_copy(np.ones(t.shape, dtype).tobytes()) for t in (*graph.inputs, *graph.outputs)]
    clocks_ns, least_ns = runner.start_clocks(), math.inf
    for _ in range(12):
        clocks_ns[:] = 0
        runner.run(arrays)
        least_ns = min(least_ns, clocks_ns.sum())
    multiplies = graph.outputs[0].size * graph.nodes[0].inputs[1].size / shape.outputs
    return multiplies / least_ns * 1e3 * least_times_us({"peak": peak[0]}, 5, 0.0005)["peak"] / peak[1]


@click.command(help=__doc__)
@click.option("--count", default=60, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--cpu", type=click.Choice(cpus.NAMES))
def main(count: int, seed: int, cpu: str | None) -> None:
    choices, chosen, dtypes = random.Random(seed), cpus.for_this_machine(cpu), ("int8", "float16")
    shapes = sorted((random_shape(choices) for _ in range(count)), key=lambda shape: shape.kind)
    peaks = {dtype: peak_run(chosen, dtype) for dtype in dtypes}
    shares = {shape: [share_of_peak(shape, dtype, chosen, peaks[dtype]) for dtype in dtypes] for shape in shapes}
    click.echo(markdown(["Shape", *dtypes], [[str(s), *(f"{share:.0%}" for share in shares[s])] for s in shapes]))

    rows = []
    for kind in dict.fromkeys(shape.kind for shape in shapes):
        columns = list(zip(*(shares[shape] for shape in shapes if shape.kind == kind), strict=True))
        spans = (f"{min(column):.0%} / {statistics.median(column):.0%} / {max(column):.0%}" for column in columns)
        rows.append([kind, str(len(columns[0])), *spans])
    click.echo("\n" + markdown(["Least / median / greatest", "Shapes", *dtypes], rows))
    for dtype, (run, multiplies) in peaks.items():
        click.echo(f"Peak in {dtype}: {multiplies / least_times_us({'': run})[''] / 1e3:.0f} GMAC/s")


if __name__ == "__main__":
    main()
