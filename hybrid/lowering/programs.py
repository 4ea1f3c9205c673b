"""Graphs as machine code in this process. TVM is imported only if the cache lacks them."""

import ctypes
import functools
from collections.abc import Sequence

import msgspec
import numpy as np

from hybrid.graph import Graph, Tensor
from hybrid.graph.serialization import decode
from tvm_ext.cpus import Cpu
from tvm_ext.errors import Error
from tvm_ext.native import cache
from tvm_ext.native.plans import Code, LoadedPlan, link_build
from tvm_ext.plan import Call, Plan, Status

_GENERATOR = ("tvm_ext.codegen", "hybrid.graph", "hybrid.importers", "hybrid.lowering")
"""The packages that decide a graph's code."""

_Layout = tuple[tuple[int, ...], str]
"""A tensor's shape and type."""


class _Description(msgspec.Struct, array_like=True):
    plan: Plan
    inputs: list[_Layout]
    outputs: list[_Layout]


class Program(LoadedPlan):
    """One graph, ready to run."""

    def __init__(self, code: Code, description: _Description) -> None:
        self._inputs, self._outputs = description.inputs, description.outputs
        super().__init__(code, description.plan, len(self._inputs), len(self._outputs), _Interpreter())

    def run(self, inputs: Sequence[np.ndarray], threads: int = 1) -> list[np.ndarray]:
        """The outputs, in which an overflow of fp16 shows as infinity. A model calls runners from its steps instead."""
        arrays = [np.asarray(array, order="C") for array in inputs]
        given = [(array.shape, array.dtype.name) for array in arrays]
        if given != self._inputs:
            raise Error(f"The program expects {self._inputs}, got {given}.")
        outputs = [np.empty(*layout) for layout in self._outputs]
        if self.runner(threads).run([*arrays, *outputs]) & Status.BAD_INDEX:
            raise Error("An index points outside its tensor.")
        return outputs


def load_programs(encoded_graphs: Sequence[bytes | memoryview], cpu: Cpu) -> list[Program]:
    """A program for each graph, as `serialization.encode` writes them. This machine must be able to run `cpu`."""
    if not encoded_graphs:
        return []
    key = ["programs", repr(cpu), cache.source_digest(*_GENERATOR), *encoded_graphs]
    constants, image, text = cache.cached(key, functools.partial(_compile, encoded_graphs, cpu))
    descriptions = msgspec.msgpack.decode(text.data, type=list[_Description])
    code = Code(image.data, constants, [description.plan for description in descriptions])
    return [Program(code, description) for description in descriptions]


def _compile(encoded_graphs: Sequence[bytes | memoryview], cpu: Cpu) -> list[bytes]:
    from hybrid.lowering.build import lower

    graphs = [decode(raw) for raw in encoded_graphs]
    build = lower(graphs, cpu)
    descriptions = [
        _Description(plan, _layouts(graph.inputs), _layouts(graph.outputs))
        for plan, graph in zip(build.plans, graphs, strict=True)
    ]
    return [build.constants, link_build(build), msgspec.msgpack.encode(descriptions)]


def _layouts(tensors: Sequence[Tensor]) -> list[_Layout]:
    return [(tuple(map(int, tensor.shape)), tensor.dtype) for tensor in tensors]


class _Interpreter:
    """Does the calls that have no kernel, with NumPy."""

    def __init__(self) -> None:
        self._graphs: dict[bytes, Graph] = {}

    def __call__(self, call: Call, addresses: Sequence[int]) -> None:
        from hybrid.graph import interpreter

        if call.reference not in self._graphs:
            self._graphs[call.reference] = decode(call.reference)
        graph = self._graphs[call.reference]
        arrays = [_view(*pair) for pair in zip((*graph.inputs, *graph.outputs), addresses, strict=True)]
        # Copies, because an exception's traceback keeps the interpreter's arrays for longer than this memory lasts.
        results = interpreter.run(graph, [array.copy() for array in arrays[: len(graph.inputs)]])
        for output, result in zip(arrays[len(graph.inputs) :], results, strict=True):
            output[...] = result


def _view(tensor: Tensor, address: int) -> np.ndarray:
    memory = (ctypes.c_char * tensor.size_bytes).from_address(address)
    return np.ndarray(tensor.shape, tensor.dtype, memoryview(memory))
