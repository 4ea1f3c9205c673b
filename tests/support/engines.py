"""The interpreter and each instruction set's kernels, behind one call."""

import functools

from hybrid.graph import interpreter, validation
from hybrid.graph.serialization import encode
from hybrid.lowering.programs import load_programs
from tvm_ext import cpus

KERNELS = [cpu.name for cpu in cpus.available()]
ENGINES = ["interpreter", *KERNELS]


def runners(engine, graphs):
    """For each graph, a function from its inputs to its outputs. Graphs are compiled together, which is quicker."""
    for graph in graphs:
        validation.check(graph)
    if engine == "interpreter":
        return [functools.partial(interpreter.run, graph) for graph in graphs]
    return [program.run for program in load_programs([encode(graph) for graph in graphs], cpus.named(engine))]
