"""If, Loop and Scan become straight-line nodes, which our kernels run and the accelerator can take.

A loop that has no known bound, or is too long to unroll, stays one foreign node.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from hybrid.graph import Node, Tensor, constant, limits
from hybrid.importers.onnx.converters.subgraphs import (
    as_foreign,
    chosen,
    converts_checked,
    kinds,
    may_not_end,
    only_if,
    scalar,
)
from hybrid.importers.onnx.ordering import names_read
from hybrid.importers.onnx.source_node import SourceNode, demand
from tvm_ext.errors import Error

MOST_UNROLLED_NODES = 10_000
MOST_TRIPS = 1_000_000

_TRUE = constant(np.array(True))


class _Draft:
    """The nodes that are emitted from now on, which can be taken back."""

    def __init__(self, node: SourceNode) -> None:
        self._all, self._first = node.build.nodes, len(node.build.nodes)

    @property
    def nodes(self) -> list[Node]:
        return self._all[self._first :]

    def fits(self, body: onnx.GraphProto, done: int, planned: int) -> bool:
        """Whether `planned` trips may be unrolled, going by those that are done."""
        per_trip = max((len(self._all) - self._first) / max(done, 1), len(body.node), 1)
        return planned == 1 or per_trip * planned <= MOST_UNROLLED_NODES

    def discard(self) -> None:
        del self._all[self._first :]


@converts_checked("If")
def _if(node: SourceNode, condition: Any) -> list[Any]:
    """With a condition that is not known yet, both branches run."""
    condition = scalar(node, condition, "bool", "condition")
    branches = {name: node.get(name) for name in ("then_branch", "else_branch")}
    if condition.data is not None:
        return node.scope.run(branches["then_branch" if condition.data else "else_branch"], [])
    draft, results = _Draft(node), []
    for branch, taken in zip(branches.values(), (condition, node.build.unary("not", condition)), strict=True):
        with only_if(node.build, taken):
            results.append(node.scope.run(branch, []))
    merged = chosen(node.scope, condition, *results)
    if not may_not_end(draft.nodes):
        return merged
    draft.discard()
    demand(all(isinstance(x, Tensor) for x in merged), "it holds a loop, and so cannot give a sequence")
    return as_foreign(node, [condition], merged, **branches)


@converts_checked("Loop")
def _loop(node: SourceNode, count: Any = None, condition: Any = None, *initial: Any) -> list[Any]:
    body = node.get("body")
    demand(len(body.output) > len(initial), "its body has too few outputs")
    count = None if count is None else scalar(node, count, "int64", "trip count")
    condition = _TRUE if condition is None else scalar(node, condition, "bool", "condition")
    bound = int(count.data) if count is not None and count.data is not None else None
    if count is None or bound is not None:
        draft = _Draft(node)
        if (results := _unrolled_loop(node, body, bound, condition, initial)) is not None:
            return results
        draft.discard()
    going, *outputs = _probe(node, body, initial)
    scanned = outputs[len(initial) :]
    fixed = all(x.data is not None and x.data.all() for x in (condition, going))
    demand(not scanned or (fixed and bound), "the shape of Loop's result depends on the data")
    endless = fixed and (count is None or (bound or 0) > MOST_TRIPS)
    demand(not endless, f"it makes more than {MOST_TRIPS:,} trips")
    # A loop of constants would be run now, and nothing says that it ends.
    variable = any(getattr(node.scope.value(name), "data", None) is None for name in names_read(node.proto))
    demand(variable or fixed, "it reads no input, and is too long to be folded")
    stacked = [Tensor("", (bound or 0, *x.shape), x.dtype) for x in scanned]
    return as_foreign(node, [count, condition, *initial], [*initial, *stacked], body=body)


def _unrolled_loop(
    node: SourceNode, body: onnx.GraphProto, bound: int | None, condition: Tensor, initial: Sequence[Any]
) -> list[Any] | None:
    """Once the condition depends on the data, every trip runs, and those after the last change nothing."""
    draft, state, rows = _Draft(node), list(initial), []
    for trip in itertools.count() if bound is None else range(bound):
        if condition.data is not None and not condition.data:
            break
        certain = condition.data is not None
        if not draft.fits(body, trip, trip + 1 if certain else bound or MOST_TRIPS):
            return None
        arguments = [constant(np.array(trip, np.int64)), _TRUE, *state]
        if certain:
            going, *outputs = node.scope.run(body, arguments)
            state, condition = outputs[: len(state)], scalar(node, going, "bool", "body's condition")
            rows.append(outputs[len(state) :])
            continue
        uncertain = _Draft(node)
        try:
            with only_if(node.build, condition):
                going, *outputs = node.scope.run(body, arguments)
        except Error:  # such as an index past the end, on a trip that the condition prevents
            return None
        if may_not_end(uncertain.nodes):
            return None
        state = chosen(node.scope, condition, outputs, state)
        condition = node.build.binary("and", condition, scalar(node, going, "bool", "body's condition"))
    if not rows and len(body.output) > 1 + len(state):
        scanned = _probe(node, body, state)[1 + len(state) :]
        return state + [_empty_stack(x) for x in scanned]
    return state + [_stacked(node, column) for column in zip(*rows, strict=True)]


@converts_checked("Scan")
def _scan(node: SourceNode, *operands: Any) -> list[Tensor]:
    lengths, operands = (operands[0], operands[1:]) if node.version == 8 else (None, operands)
    demand(lengths is None, "Scan of opset 8 cannot be given sequence_lens")
    demand(all(isinstance(x, Tensor) for x in operands), "Scan needs tensors")
    if node.version > 8:
        return _scan_once(node, operands, node.get("scan_input_directions"))
    batches = {x.shape[:1] for x in operands}
    demand(len(batches) == 1 and batches.isdisjoint({(), (0,)}), "the operands do not share a batch axis")
    limits.check_node_count(operands[0].shape[0])
    rows = [
        _scan_once(node, [node.build.pick(x, 0, i) for x in operands], node.get("directions"))
        for i in range(operands[0].shape[0])
    ]
    return [_stacked(node, column) for column in zip(*rows, strict=True)]


def _scan_once(node: SourceNode, operands: Sequence[Tensor], directions: list[int] | None) -> list[Tensor]:
    body, carried = node.get("body"), len(operands) - node.get("num_scan_inputs")
    demand(0 <= carried < len(operands) and carried <= len(body.output), "num_scan_inputs does not fit the operands")
    initial, sequences = operands[:carried], []
    for x, axis, backwards in _with_settings(operands[carried:], node.get("scan_input_axes"), directions):
        sequences.append(_directed(node, _moved(node, x, axis, 0), backwards))
    demand(len({x.shape[0] for x in sequences}) == 1, "the scanned operands differ in length")
    results = _scan_forwards(node, body, initial, sequences)
    outputs = _with_settings(results[carried:], node.get("scan_output_axes"), node.get("scan_output_directions"))
    return results[:carried] + [_moved(node, _directed(node, x, backwards), 0, axis) for x, axis, backwards in outputs]


def _scan_forwards(
    node: SourceNode, body: onnx.GraphProto, initial: Sequence[Tensor], sequences: list[Tensor]
) -> list[Tensor]:
    draft, state, rows, length = _Draft(node), list(initial), [], sequences[0].shape[0]
    for trip in range(length):
        if not draft.fits(body, trip, length):
            break
        outputs = node.scope.run(body, [*state, *(node.build.pick(x, 0, trip) for x in sequences)])
        state = outputs[: len(state)]
        rows.append(outputs[len(state) :])
    if length and len(rows) == length:
        return state + [_stacked(node, column) for column in zip(*rows, strict=True)]
    draft.discard()
    slices = [Tensor("", x.shape[1:], x.dtype) for x in sequences]
    scanned = _probe(node, body, initial, slices)[len(initial) :]
    if not length:
        return state + [_empty_stack(x) for x in scanned]
    demand(length <= MOST_TRIPS, f"it makes more than {MOST_TRIPS:,} trips")
    results = [*initial, *(Tensor("", (length, *x.shape), x.dtype) for x in scanned)]
    return as_foreign(node, [*initial, *sequences], results, body=body, num_scan_inputs=len(sequences))


def _probe(
    node: SourceNode, body: onnx.GraphProto, state: Sequence[Any], slices: Sequence[Tensor] = ()
) -> list[Tensor]:
    """The body's outputs on any trip, with nothing emitted."""
    demand(all(isinstance(x, Tensor) for x in state), "a loop that cannot be unrolled cannot carry a sequence")
    draft = _Draft(node)
    header = [Tensor("", (), "int64"), _TRUE] if node.op_type == "Loop" else []
    outputs = node.scope.run(body, [*header, *(Tensor("", x.shape, x.dtype) for x in state), *slices])
    draft.discard()
    demand(all(isinstance(x, Tensor) for x in outputs), "a loop that cannot be unrolled cannot give a sequence")
    after = outputs[bool(header) :][: len(state)]
    demand(kinds(after) == kinds(state), f"the shape of {node.op_type}'s result depends on the number of trips")
    return outputs


def _stacked(node: SourceNode, parts: Sequence[Any]) -> Tensor:
    alike = all(isinstance(x, Tensor) and kinds([x]) == kinds(parts[:1]) for x in parts)
    demand(alike, "the trips give results of different shapes")
    return node.scope.apply("Concat", *(node.build.reshape(x, (1, *x.shape)) for x in parts), axis=0)


def _empty_stack(x: Tensor) -> Tensor:
    return constant(np.empty((0, *x.shape), x.dtype))


def _with_settings(
    tensors: Sequence[Tensor], axes: list[int] | None, directions: list[int] | None
) -> list[tuple[Tensor, int, int]]:
    axes, directions = axes or [0] * len(tensors), directions or [0] * len(tensors)
    demand(len(tensors) == len(axes) == len(directions), "it needs one axis and direction for each scanned tensor")
    return list(zip(tensors, axes, directions, strict=True))


def _moved(node: SourceNode, x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(len(x.shape)))
    source, target = node.axis(source, len(order)), node.axis(target, len(order))
    order.insert(target, order.pop(source))
    return node.build.transpose(x, order)


def _directed(node: SourceNode, x: Tensor, backwards: int) -> Tensor:
    return node.build.slice(x, {0: range(x.shape[0])[::-1]}) if backwards else x
