"""What the operators of control flow share: checks, the choice between two values, and the last resort."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from hybrid.graph import Node, Tensor, constant, ops
from hybrid.importers import foreign
from hybrid.importers.builder import Builder
from hybrid.importers.onnx.ordering import names_read
from hybrid.importers.onnx.source_node import SourceNode, converts, demand

if TYPE_CHECKING:
    from hybrid.importers.onnx.scope import Scope


def converts_checked(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a converter whose operands may be sequences. Their count and the attributes' types are checked."""

    def register(convert: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(convert)
        def checked(node: SourceNode, *operands: Any) -> Any:
            schema, given = node.schema, {attribute.name: attribute.type for attribute in node.proto.attribute}
            assert schema is not None
            demand(schema.min_input <= len(operands) <= schema.max_input, f"it cannot take {len(operands)} operands")
            for name, declared in schema.attributes.items():
                valid = given[name] == int(declared.type) if name in given else not declared.required  # type: ignore[call-overload]
                demand(valid, f"its attribute {name!r} is missing or has the wrong type")
            return convert(node, *operands)

        return converts(*op_types, raw=True)(checked)

    return register


def scalar(node: SourceNode, value: Any, dtype: str, role: str) -> Tensor:
    demand(isinstance(value, Tensor) and value.size == 1 and value.dtype == dtype, f"its {role} is not one {dtype}")
    return node.build.reshape(value, ())


def kinds(values: Sequence[Any]) -> list:
    """Shapes and types, in a form that can be compared."""
    return [(v.shape, v.dtype) if isinstance(v, Tensor) else kinds(v) if isinstance(v, tuple) else v for v in values]


def chosen(scope: "Scope", condition: Tensor, if_true: Sequence[Any], if_false: Sequence[Any]) -> list[Any]:
    """One of two lists of values, by a condition that is not known yet."""
    demand(kinds(if_true) == kinds(if_false), "the shape of its result depends on the data")
    return [
        a if a is b else scope.apply("Where", condition, a, b) if isinstance(a, Tensor)
        else tuple(chosen(scope, condition, a, b))
        for a, b in zip(if_true, if_false, strict=True)
    ]  # fmt: skip


@contextlib.contextmanager
def only_if(build: Builder, condition: Tensor) -> Iterator[None]:
    """For nodes that always run, but whose results count only under a condition.

    Otherwise their indices become 0, since guarding against a bad index may be the condition's purpose.
    """
    first = len(build.nodes)
    yield
    emitted, build.nodes[first:] = build.nodes[first:], []
    for step in emitted:
        inputs = [
            build.where(condition, x, constant(np.zeros((), x.dtype))) if _may_index(step, position) else x
            for position, x in enumerate(step.inputs)
        ]
        build.nodes.append(dataclasses.replace(step, inputs=tuple(inputs)))


def _may_index(step: Node, position: int) -> bool:
    x = step.inputs[position]
    indexing = isinstance(step.op, ops.Foreign) or (isinstance(step.op, ops.Gather) and position == 1)
    return indexing and x.data is None and x.dtype in ("int32", "int64")


def may_not_end(nodes: Sequence[Node]) -> bool:
    """Whether the nodes hold a loop, which must not run unless the source would run it."""
    return any(isinstance(node.op, ops.Foreign) and node.op.op_type in ("Loop", "If") for node in nodes)


def as_foreign(
    node: SourceNode, operands: Sequence[Tensor | None], results: Sequence[Tensor], **attributes: Any
) -> list[Tensor]:
    """The operator as one foreign node, which also takes the outer values that its subgraph reads."""
    names = ["" if x is None else f"operand {i}" for i, x in enumerate(operands)]
    outputs = {f"result {i}": Tensor("", x.shape, x.dtype) for i, x in enumerate(results)}
    proto = helper.make_node(node.op_type, names, list(outputs), **attributes)
    given = dict(zip(names, operands, strict=True))
    values: dict[str, Any] = {
        name: given[name] if name in given else node.scope.value(name) for name in names_read(proto)
    }
    demand(all(isinstance(x, Tensor) for x in values.values()), "it cannot be unrolled, and so cannot read a sequence")
    opsets = {
        **node.scope.opsets,
        "": max(node.scope.opsets.get("", 0), 9),
    }  # Scan of opset 8 comes without its batch axis
    made = foreign.foreign_region(node.op_type, [proto], values, outputs, opsets=opsets, sources=node.build.sources)
    assert isinstance(made.op, ops.Foreign)
    model = onnx.load_from_string(made.op.model)
    model.functions.extend(node.scope.functions.values())
    return list(node.build.add(dataclasses.replace(made, op=ops.Foreign(node.op_type, model.SerializeToString()))))
