"""Imports a whole model: converts node after node, names the results, and collects what is refused."""

import dataclasses

import numpy as np
import onnx

from hybrid.graph import Graph, Node, Tensor, limits, ops
from hybrid.importers import Shapes, foreign
from hybrid.importers.builder import Builder
from hybrid.importers.onnx import converters  # noqa: F401 (fills the table of converters)
from hybrid.importers.onnx.dynamic_quantization import join_integer_products
from hybrid.importers.onnx.files import initializers
from hybrid.importers.onnx.inputs import input_tensors
from hybrid.importers.onnx.ordering import named_nodes, names_read, running_order
from hybrid.importers.onnx.scope import Scope
from tvm_ext.errors import Error


def import_onnx(model: onnx.ModelProto, shapes: Shapes) -> Graph:
    limits.check_node_count(len(model.graph.node))
    output_names = tuple(output.name for output in model.graph.output)
    if not output_names:
        raise Error("The model has no outputs.")
    stored = initializers(model.graph)
    inputs = input_tensors(model.graph, stored, shapes)
    used = (name for node in model.graph.node for name in (*node.input, *node.output))
    for name in (*inputs, *output_names, *used):
        if not isinstance(name, str):
            raise Error(f"The model is damaged: the tensor name {name!r} is not UTF-8.")
    scope = Scope.of(model, Builder(), stored | inputs)
    nodes = named_nodes(model.graph.node)
    joined = join_integer_products(nodes)
    with np.errstate(all="ignore"):
        _convert_all(scope, {name: joined[name] for name in running_order(joined, output_names)})
    return Graph(
        inputs=tuple(inputs.values()),
        outputs=tuple(_output(scope, name) for name in output_names),
        nodes=tuple(scope.builder.nodes),
        source_ops={name: str(node.op_type) for name, node in nodes.items()},
        output_names=output_names,
    )


def _convert_all(scope: Scope, nodes: dict[str, onnx.NodeProto]) -> None:
    refusals: dict[str, str] = {}
    unknown: set[str] = set()
    for name, node in nodes.items():
        try:
            if unknown and not unknown.isdisjoint(names_read(node)):
                unknown.update(node.output)
                scope.check_operator(node)
            else:
                scope.builder.sources, first = (name,), len(scope.builder.nodes)
                scope.convert(node)
                _name_results(scope, node, first)
        except Error as error:
            refusals[name] = str(error)
            unknown.update(node.output)
    if refusals:
        raise foreign.refusal(refusals)


def _name_results(scope: Scope, source: onnx.NodeProto, first: int) -> None:
    """Names the results among the nodes from `first` on, and their forms before a final change of layout."""
    nodes = scope.builder.nodes[first:]
    producers = {tensor: node for node in nodes for tensor in node.outputs}
    named: dict[Tensor, Tensor] = {}
    for name in filter(None, source.output):
        result = scope.values[name]
        if isinstance(result, Tensor) and result in producers:
            scope.values[name] = named.setdefault(result, dataclasses.replace(result, name=name))
            last = producers[result]
            if isinstance(last.op, ops.Transpose) and last.inputs[0] in producers:
                named[last.inputs[0]] = dataclasses.replace(last.inputs[0], name=name, source_axes=last.op.axes)
    scope.builder.nodes[first:] = [
        Node(n.op, tuple(named.get(t, t) for t in n.inputs), tuple(named.get(t, t) for t in n.outputs), n.sources)
        for n in nodes
    ]


def _output(scope: Scope, name: str) -> Tensor:
    value = scope.values.get(name)
    if value is None:
        raise Error(f"The model is damaged: no node produces its output {name!r}.")
    if not isinstance(value, Tensor):
        raise Error(f"Output {name!r} is not a tensor; sequences, maps and optional values cannot be outputs.")
    return value
