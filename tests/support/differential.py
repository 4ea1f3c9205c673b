"""Generated code against the NumPy interpreter, on random graphs, with guard pages around every buffer.

`python -m tests.support.differential --count 2000` runs a campaign, and `--seed N` shrinks and shows one failure.
"""

import dataclasses
import faulthandler
import multiprocessing
import random
import signal
import sys
import traceback

import click
import numpy as np

from hybrid.compiler import compile_network
from hybrid.compiler.layers import joined
from hybrid.compiler.rules import operator_name
from hybrid.graph import Graph, interpreter, ops
from hybrid.lowering.build import lower
from hybrid.lowering.programs import _Interpreter
from tests.support.guards import guarded
from tests.support.random_graphs import encoding, random_graph
from tvm_ext import cpus
from tvm_ext.native.plans import Code, LoadedPlan, link_build
from tvm_ext.plan import Status

ROUNDING = {"float32": 2e-6, "float16": 1e-3}
"""How far a float result may be off, as a share of itself: one unit in the last place of fp16."""
SUMMING = 1e-5
"""And as a share of the largest result, or of 1, since sums may be formed in any order."""
SECONDS = 120

# A rounding error in an operand can change these results by any amount.
_STEEP = {
    "floor", "ceil", "round", "sqrt", "rsqrt", "reciprocal", "log", "div", "floor_div", "pow", "equal", "less",
    "less_equal", "arg_max", "arg_min", "quantize", "cast", "layer_norm",
}  # fmt: skip
_FORK = multiprocessing.get_context("fork")


@dataclasses.dataclass(frozen=True)
class Case:
    graph: Graph
    inputs: list
    cpu: cpus.Cpu
    threads: int

    def __str__(self):
        def spell(t):
            kind = "constant " if t.data is not None else "output " if t in self.graph.outputs else ""
            scale = f" s={t.quantization.scale:.6g} z={t.quantization.zero_point}" if t.quantization else ""
            return f"{kind}{t.name} {encoding(t)}{list(t.shape)}{scale}"

        lines = [f"cpu {self.cpu.name}, {self.threads} threads"]
        for node in self.graph.nodes:
            lines.append(f"  {repr(node.op)[:200]}({', '.join(map(spell, node.inputs))}) -> {spell(node.output)}")
        return "\n".join(lines)


def random_case(seed, operators=None):
    """One graph in three first goes through the compiler, with a random precision and rule set."""
    choices, (graph, inputs) = random.Random(seed), random_graph(seed, operators=operators)
    if seed % 3 == 0:
        graph, inputs = random_graph(seed, choices.choice(["fp32", "fp32", "fp32", "int8"]), operators)
        precision, rules = choices.choice(["int8", "int8", "fp16", "fp32"]), choices.choice(["marvell", "extended"])
        graph = joined(compile_network(graph, precision=precision, rules=rules, calibration=[tuple(inputs)]))
    return Case(graph, inputs, choices.choice(cpus.available()), choices.choice([1, 2, 3, 5]))


def fault(case):
    """What the generated code does wrong, or None. It runs in a child process, which a stray access ends."""
    reader, writer = _FORK.Pipe(duplex=False)

    def work():
        faulthandler.disable()
        for number in signal.SIGALRM, signal.SIGSEGV:
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(SECONDS)
        try:
            writer.send(_mismatch(case))
        except Exception:
            writer.send(traceback.format_exc(limit=-3)[-1500:])

    child = _FORK.Process(target=work, daemon=True)
    child.start()
    writer.close()
    try:
        return reader.recv()
    except EOFError:
        child.join()
        return f"the process ended with {signal.Signals(-child.exitcode).name}"
    finally:
        reader.close()
        child.join()


def _mismatch(case):
    graph = observable(case.graph)
    build = lower([graph], case.cpu)
    image, previous = link_build(build), None
    for at_end, threads in ((True, case.threads), (False, 1)):
        size = len(build.constants) + -len(build.constants) % 64
        padded = np.frombuffer(build.constants.ljust(size, b"\0"), np.uint8)
        code = Code(image, guarded((size,), "uint8", at_end=at_end, values=padded), build.plans)
        plan = LoadedPlan(code, build.plans[0], len(graph.inputs), len(graph.outputs), _Interpreter())
        inputs = [guarded(x.shape, x.dtype, at_end=at_end, values=x) for x in case.inputs]
        outputs = [guarded(t.shape, t.dtype, at_end=at_end) for t in graph.outputs]
        memory = guarded((plan.memory_bytes(threads),), "uint8", at_end=at_end)
        status = plan.runner(threads, memory).run([*inputs, *outputs])
        if status & ~Status.HALF_OVERFLOW:
            return f"the status is {status!r}"
        if previous is None and (difference := judge(graph, case.inputs, outputs)):
            return difference
        if previous and not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(outputs, previous, strict=True)):
            return "the results depend on the thread count or on the buffers' addresses"
        previous = outputs
    return None


def observable(graph):
    """The graph with the computed float operands of steep operators as further outputs."""
    made = graph.producers()
    steep = [node for node in graph.nodes if operator_name(node.op) in _STEEP and not _rounds_only(node)]
    operands = [t for node in steep for t in node.inputs if t.is_float and t in made]
    return dataclasses.replace(
        graph, outputs=(*graph.outputs, *dict.fromkeys(t for t in operands if t not in graph.outputs))
    )


def _rounds_only(node):
    return isinstance(node.op, ops.Cast) and node.output.is_float


def judge(graph, inputs, outputs):
    """How `outputs` differ from the interpreter's, or None. Only floats may differ at all.

    Once an output is judged, its actual values feed the nodes after it. A float between outputs is unknown, so a
    second run shakes each by its rounding, and the tolerance grows by what that does to the output.
    """
    actual = dict(zip(graph.outputs, outputs, strict=True))
    exact = dict(zip(graph.inputs, inputs, strict=True))
    shaken, generator = dict(exact), np.random.default_rng(0)
    for node in graph.nodes:
        for values in (exact, shaken):
            results = interpreter.evaluate(node, [values[t] if t.data is None else t.data for t in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
        for tensor in node.outputs:
            if tensor in actual:
                if difference := _difference(actual[tensor], exact[tensor], shaken[tensor]):
                    return f"{tensor.name} ({operator_name(node.op)}): {difference}"
                exact[tensor] = shaken[tensor] = np.array(actual[tensor])
            elif tensor.is_float:
                noise = generator.choice([-1, 1], tensor.shape) * _allowance(shaken[tensor])
                shaken[tensor] = np.asarray(shaken[tensor] + noise, tensor.dtype)
    return None


def _allowance(values):
    sizes = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
    return ROUNDING[values.dtype.name] * sizes + SUMMING * max(1, sizes.max(initial=0))


def _difference(actual, expected, shaken):
    wrong = actual != expected
    if expected.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            wide = expected.astype(np.float64)
            spread = np.nan_to_num(np.abs(shaken - wide), posinf=0).max(initial=0)
            close = np.abs(actual - wide) <= _allowance(expected) + 4 * spread
        wrong &= ~close & ~(np.isnan(actual) & np.isnan(expected))
    if not wrong.any():
        return None
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return f"{wrong.sum()} of {wrong.size} differ; at {first} got {actual[first]}, expected {expected[first]}"


def shrunk(case):
    """A failing case with as few nodes as we can find."""
    values = dict(interpreter.trace(case.graph, case.inputs))
    for node in reversed(case.graph.nodes):
        if nodes := tuple(other for other in case.graph.nodes if other is not node):
            made = [tensor for other in nodes for tensor in other.outputs]
            read = dict.fromkeys(tensor for other in nodes for tensor in other.inputs if tensor.data is None)
            inputs = tuple(tensor for tensor in read if tensor not in made)
            outputs = tuple(tensor for tensor in made if tensor not in read or tensor in case.graph.outputs)
            smaller = dataclasses.replace(case, graph=Graph(inputs, outputs, nodes), inputs=[values[t] for t in inputs])
            case = smaller if fault(smaller) else case
    return case


def warm_up():
    """Imports the code generator and builds the native core here, so that no child has to."""
    _mismatch(random_case(1, ["reshape"]))


@click.command(help=__doc__)
@click.option("--count", default=2000, show_default=True)
@click.option("--first", default=0, help="The first seed.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Run just this one, and shrink it if it fails.")
@click.option("--operator", "operators", multiple=True, help="Use only these keys of random_graphs.OPERATORS.")
def main(count, first, seeds, operators):
    warm_up()
    failures = 0
    for seed in seeds or range(first, first + count):
        case = random_case(seed, operators)
        if found := fault(case):
            failures += 1
            case = shrunk(case) if seeds else case
            click.echo(f"seed {seed}: {fault(case)}\n{case}" if seeds else f"seed {seed}: {found.splitlines()[-1]}")
    click.echo(f"{failures} of {len(seeds) or count} graphs failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
