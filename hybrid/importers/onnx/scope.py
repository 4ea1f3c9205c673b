"""The values that a graph's nodes can see, and the conversion of one node among them.

A node is tried in three ways: by its converter, by the function that defines it, and as a foreign node.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from hybrid.graph import Tensor, constant, limits
from hybrid.importers import foreign
from hybrid.importers.builder import Builder
from hybrid.importers.foreign import Unsupported
from hybrid.importers.onnx.files import initializers
from hybrid.importers.onnx.functions import bound_nodes, standard_body
from hybrid.importers.onnx.inference import infer_results
from hybrid.importers.onnx.source_node import CONVERTERS, Converter, SourceNode, Unusual, demand, expect

Value = Any
"""A `Tensor`, None for an omitted one, or what a raw converter makes of a sequence."""

_NATIVE_TYPES = {"float32", "float16", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}
_MAX_NESTING = 32
_MAX_OPSET = 2**15


@dataclasses.dataclass(frozen=True)
class Scope:
    builder: Builder
    values: collections.ChainMap[str, Value]
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    """The model's own, by domain, name and overload."""
    conversions: Iterator[int] = dataclasses.field(default_factory=itertools.count)
    """Counts the nodes of all scopes, since functions and loops multiply them."""
    depth: int = 0

    @classmethod
    def of(cls, model: onnx.ModelProto, builder: Builder, values: dict[str, Value]) -> "Scope":
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        return cls(builder, collections.ChainMap(values), _opsets(model), functions)

    def convert(self, node: onnx.NodeProto) -> None:
        """Emits a node's work, and binds the names of its results."""
        limits.check_node_count(next(self.conversions))
        results = self._results(node, [self.value(name) if name else None for name in node.input])
        for name, result in itertools.zip_longest(node.output, results):
            if name:
                demand(result is not None, f"{node.op_type} has no result for {name!r}")
                self.values[name] = result

    def value(self, name: str) -> Value:
        demand(name in self.values, f"it reads {name!r}, which nothing produces")
        return self.values[name]

    def run(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Emits a subgraph, which sees this scope's values, and returns its outputs."""
        demand(
            len(arguments) == len(graph.input), f"its subgraph takes {len(graph.input)} values, not {len(arguments)}"
        )
        values = initializers(graph) | {info.name: value for info, value in zip(graph.input, arguments, strict=True)}
        inner = self._nested(self.values.new_child(values), {})
        for node in graph.node:
            inner.convert(node)
        return [inner.value(output.name) for output in graph.output]

    def apply(self, op_type: str, *operands: Value, opset: int = foreign.OPSET, **attributes: Any) -> Tensor:
        """Emits a standard operator with one result."""
        return self.apply_all(op_type, 1, *operands, opset=opset, **attributes)[0]

    def apply_all(
        self, op_type: str, count: int, *operands: Value, opset: int = foreign.OPSET, **attributes: Any
    ) -> list[Tensor]:
        """Emits a standard operator with `count` results."""
        results = [f"y{i}" for i in range(count)]
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
        inner = self._nested(collections.ChainMap(dict(zip(names, operands, strict=True))), {"": opset})
        inner.convert(helper.make_node(op_type, names, results, **attributes))
        return [inner.values[name] for name in results]

    def check_operator(self, node: onnx.NodeProto) -> None:
        """Refuses what can be refused without knowing the node's operands."""
        if (node.domain, node.op_type, node.overload) not in self.functions:
            self._schema(node)
        if node.op_type in foreign.DATA_DEPENDENT:
            raise Unsupported(f"the shape of {node.op_type}'s result depends on the data")

    def _nested(self, values: collections.ChainMap[str, Value], opsets: Mapping[str, int]) -> "Scope":
        demand(self.depth < _MAX_NESTING, f"functions and subgraphs are nested more than {_MAX_NESTING} deep")
        return dataclasses.replace(self, values=values, opsets={**self.opsets, **opsets}, depth=self.depth + 1)

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        domain = _domain(node.domain)
        demand(isinstance(node.op_type, str) and isinstance(domain, str), "its operator's name is not UTF-8")
        if domain and (domain, node.op_type) in CONVERTERS:
            return None
        return _find_schema(node.op_type, self.opsets.get(domain, 1), domain)

    def _results(self, node: onnx.NodeProto, operands: list[Value]) -> Sequence[Value]:
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, operands)
        schema, converters = self._schema(node), CONVERTERS.get((_domain(node.domain), node.op_type), [])
        for converter in converters:
            if converter.raw and (schema or converter.takes(operands)):
                with self._attempt(Unusual):
                    return _listed(converter.convert(SourceNode(node, schema, self, operands), *operands))
        demand(all(t is None or isinstance(t, Tensor) for t in operands), f"{node.op_type} cannot take a sequence")
        if schema is None:
            raise Unsupported(f"this form of {node.op_type} from the domain {node.domain} has no definition")
        operands = [constant(np.empty(t.shape, t.dtype)) if t is not None and not t.size else t for t in operands]
        inferred = infer_results(schema, node, operands, self.opsets)
        # Float16 is computed in float32, and rounded once at the end.
        halves = set() if node.op_type == "BitCast" else {t for t in operands if t and t.dtype == "float16"}
        operands = [self._added_cast(t, "float32") if t in halves else t for t in operands]
        results = self._checked_results(SourceNode(node, schema, self, operands, inferred), converters)
        return [
            self._added_cast(result, "float16")
            if result and (expected.dtype == "float16" if expected else halves and result.dtype == "float32")
            else result
            for result, expected in zip(results, inferred, strict=False)
        ]

    def _checked_results(self, node: SourceNode, converters: list[Converter]) -> list[Value]:
        assert node.schema is not None
        for converter in converters:
            if not converter.raw:
                with self._attempt(Unusual):
                    return self._converted(converter, node)
        if body := standard_body(node.schema, node.proto, node.operands, self.opsets.get(node.schema.domain, 1)):
            with self._attempt(Unsupported):
                return self._call(body, node.proto, node.operands)
        return self._foreign(node.proto, node.operands)

    @contextlib.contextmanager
    def _attempt(self, failure: type[Exception]) -> Iterator[None]:
        """Takes back the nodes of a block that fails in this way, and goes on after it."""
        first = len(self.builder.nodes)
        try:
            yield
        except failure:
            del self.builder.nodes[first:]

    def _converted(self, converter: Converter, node: SourceNode) -> list[Value]:
        expect(converter.any_type or all(t.dtype in _NATIVE_TYPES for t in (*node.operands, *node.inferred) if t))
        operands = [
            self._added_cast(t, t.dtype) if t and t.quantization and (i or not converter.keeps_quantization) else t
            for i, t in enumerate(node.operands)
        ]
        node = dataclasses.replace(node, operands=operands)
        results = _listed(converter.convert(node, *operands))
        expect(node.unread.issubset(converter.ignores) and not any(node.proto.output[len(results) :]))
        return results

    def _added_cast(self, tensor: Tensor, dtype: str) -> Tensor:
        with self.builder.unattributed():
            return self.builder.cast(tensor, dtype)

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto, operands: Sequence[Value]) -> list[Value]:
        arguments = dict.fromkeys(function.input) | dict(zip(function.input, operands, strict=False))
        inner = self._nested(collections.ChainMap(arguments), _opsets(function))
        for step in bound_nodes(function, node):
            for position, name in enumerate(step.input):
                if name in arguments and arguments[name] is None:
                    step.input[position] = ""
            inner.convert(step)
        return [inner.values.get(name) for name in function.output]

    def _foreign(self, node: onnx.NodeProto, operands: Sequence[Value]) -> list[Value]:
        domain = _domain(node.domain)
        made = foreign.foreign_node(
            node.op_type,
            operands,
            node.attribute,
            outputs=[name and "result" for name in node.output],
            opset=self.opsets.get(domain, 1),
            domain=domain,
            sources=self.builder.sources,
        )
        unnamed = tuple(dataclasses.replace(tensor, name="") for tensor in made.outputs)
        results = iter(self.builder.add(dataclasses.replace(made, outputs=unnamed)))
        return [next(results) if name else None for name in node.output]


_find_schema = functools.lru_cache(maxsize=1024)(foreign.schema_of)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    entries = [entry for entry in owner.opset_import if isinstance(entry.domain, str)]
    return {_domain(entry.domain): min(max(entry.version, 0), _MAX_OPSET) for entry in entries}


def _listed(results: Value) -> list[Value]:
    return results if isinstance(results, list) else [results]
