"""Leaves as few transposes as it can, by putting off every reshape and transpose until an operator needs the result.

An importer wraps each convolution in two transposes. Operators that work in any order of axes run in the order that
their operands happen to have, so the second of one convolution meets the first of the next, and the two cancel.
"""

import dataclasses

from msgspec.structs import replace

from hybrid.compiler.simplify.matching import ELEMENTWISE, same_encoding
from hybrid.compiler.simplify.rewriting import with_nodes
from hybrid.compiler.simplify.views import TO_NHWC, Order, Run, View, identity
from hybrid.graph import Graph, Node, Tensor, ops
from hybrid.graph.operators import Shape
from hybrid.importers.builder import Builder, inverse, permuted, rearranged

_BROADCASTING = (ops.Binary, ops.Where, ops.Concat, ops.Expand)
"""All their operands follow the result's order. Of other operators, only the first does."""
_ANY_ORDER = (*ELEMENTWISE, *_BROADCASTING, ops.Slice, ops.Pad, ops.Reduce, ops.ArgReduce)
_ALONG_LAST_AXIS = (ops.Dense, ops.Softmax, ops.LayerNorm)
_GLOBAL_POOLS = (ops.Reduce("mean", (2, 3)), ops.Reduce("max", (2, 3)))
"""Of a channels-first image. The accelerator takes them in NHWC only."""


def propagate_layout(graph: Graph) -> Graph:
    layout = _Layout()
    for node in graph.nodes:
        layout.visit(node)
    outputs = [layout.laid_out(tensor) for tensor in graph.outputs]
    return with_nodes(graph, layout.build.nodes, outputs)


class _Layout:
    def __init__(self) -> None:
        self.build = Builder()
        self._views: dict[Tensor, View] = {}
        self._made: dict[tuple[Tensor, tuple[Run, ...], Shape], Tensor] = {}

    def visit(self, node: Node) -> None:
        op = node.op
        if not all(tensor.size for tensor in (*node.inputs, *node.outputs)):
            self._emit_unchanged(node)
        elif isinstance(op, ops.Reshape | ops.Transpose) and same_encoding(node.inputs[0], node.output):
            self._put_off(node)
        elif not (self._emit_on_base(node) or self._emit_with_reordered_weights(node)):
            self._emit_in_order(node, self._best_order(node))

    def laid_out(self, tensor: Tensor, order: Order | None = None) -> Tensor:
        """A tensor of the new graph that holds this one of the old, with more axes if `order` has, and transposed."""
        order = identity(len(tensor.shape)) if order is None else order
        if tensor.data is not None:
            return self.build.transpose(self.build.with_rank(tensor, len(order)), order)
        return self._carried_out(self._transposed(tensor, order), _in_order(tensor, order))

    def _view(self, tensor: Tensor, rank: int = 0) -> View:
        view = self._views.get(tensor) or View.of(tensor)
        return view.reshaped((1,) * (rank - len(view.shape)) + view.shape)

    def _transposed(self, tensor: Tensor, order: Order) -> View:
        view = self._view(tensor, len(order)).transposed(order)
        if view is None:
            self._views[tensor] = View.of(self.laid_out(tensor))
            return self._transposed(tensor, order)
        return view

    def _carried_out(self, view: View, result: Tensor) -> Tensor:
        build, x, key = self.build, view.base, (view.base, view.runs, view.shape)
        if view.is_contiguous and x.shape == view.shape:
            return x
        if key not in self._made:
            if not view.is_contiguous:
                shape, axes = view.as_transposition()
                with build.unattributed():
                    x = build.reshape(x, shape)
                moved = permuted(shape, axes)
                build.sources = view.transposes
                last = (
                    result
                    if moved == view.shape
                    else dataclasses.replace(result, name="", shape=moved, source_axes=None)
                )
                x = build.emit_into(last, ops.Transpose(axes), [x])
            build.sources = view.reshapes or (view.transposes if view.is_contiguous else ())
            self._made[key] = x if x.shape == view.shape else build.emit_into(result, ops.Reshape(), [x])
        return self._made[key]

    def _put_off(self, node: Node) -> None:
        if isinstance(node.op, ops.Transpose):
            view = self._transposed(node.inputs[0], node.op.axes)
            waiting = node.sources or (() if view.is_contiguous else view.transposes)
            self._views[node.output] = dataclasses.replace(view, transposes=waiting)
        else:
            view = self._view(node.inputs[0]).reshaped(node.output.shape)
            self._views[node.output] = dataclasses.replace(view, reshapes=node.sources or view.reshapes)

    def _emit_unchanged(self, node: Node) -> None:
        self.build.nodes.append(dataclasses.replace(node, inputs=tuple(map(self.laid_out, node.inputs))))

    def _emit_on_base(self, node: Node) -> bool:
        """An elementwise operator can even run before a reshape that no order of axes undoes, such as a flatten."""
        if not isinstance(node.op, ELEMENTWISE) or not self._cost(node.inputs[0], self._view(node.inputs[0]).order):
            return False
        view = self._view(node.inputs[0])
        result = dataclasses.replace(node.output, name="", shape=view.base.shape, source_axes=None)
        self.build.nodes.append(Node(node.op, (view.base, *node.inputs[1:]), (result,), node.sources))
        self._views[node.output] = dataclasses.replace(view, base=result)
        return True

    def _emit_with_reordered_weights(self, node: Node) -> bool:
        """A dense layer behind a flatten takes its features in any order."""
        if not isinstance(node.op, ops.Dense):
            return False
        x, weights, bias = node.inputs
        view = self._view(x)
        if view.is_contiguous or (axes := view.axis_runs()) is None:
            return False
        rows, features = [run.stride for runs in axes[:-1] for run in runs], axes[-1]
        laid_out = sorted(features, key=lambda run: -run.stride)
        strides = rows + [run.stride for run in laid_out]
        if strides != sorted(strides, reverse=True):
            return False
        cut, moved = (-1, *(run.size for run in features)), (0, *(1 + features.index(run) for run in laid_out))
        weights = rearranged(weights, lambda data: data.reshape(cut).transpose(moved).reshape(data.shape))
        flat = dataclasses.replace(View.of(view.base).reshaped(x.shape), reshapes=view.reshapes)
        x = self._carried_out(flat, dataclasses.replace(x, name="", source_axes=None))
        self.build.nodes.append(dataclasses.replace(node, inputs=(x, weights, bias)))
        return True

    def _cost(self, tensor: Tensor, order: Order) -> int:
        """How many elements must be moved to have a tensor in this order."""
        view = self._view(tensor, len(order)).transposed(order)
        is_free = view and (view.is_contiguous or (view.base, view.runs, view.shape) in self._made)
        return 0 if is_free else tensor.size

    def _best_order(self, node: Node) -> Order | None:
        """None for the source's order."""
        op, rank = node.op, len(node.output.shape)
        if rank == 4 and op in _GLOBAL_POOLS and self._view(node.inputs[0]).order == identity(4):
            return TO_NHWC
        takes_list = isinstance(op, ops.Gather) and len(node.inputs[1].shape) == 1
        if not (takes_list or isinstance(op, (*_ANY_ORDER, *_ALONG_LAST_AXIS))):
            return None
        operands = [t for t in (node.inputs if isinstance(op, _BROADCASTING) else node.inputs[:1]) if t.data is None]
        orders = dict.fromkeys(self._view(tensor).order for tensor in operands if len(tensor.shape) == rank)
        if isinstance(op, _ALONG_LAST_AXIS):
            orders = {order: None for order in orders if order[-1] == rank - 1 and not self._cost(operands[0], order)}
        plain = identity(rank)
        if set(orders) <= {plain}:
            return None
        best = min(orders, key=lambda o: (sum(self._cost(t, o) for t in operands), o != TO_NHWC, o != plain))
        return None if best == plain else best

    def _emit_in_order(self, node: Node, order: Order | None) -> None:
        if order is None:
            self._emit_unchanged(node)
            return
        ordered = node.inputs if isinstance(node.op, _BROADCASTING) else node.inputs[:1]
        inputs = [self.laid_out(t, order if t.shape else None) for t in ordered]
        inputs += map(self.laid_out, node.inputs[len(ordered) :])
        result = _in_order(node.output, order)
        self.build.nodes.append(Node(_reordered(node.op, order), tuple(inputs), (result,), node.sources))
        view = View.of(result).transposed(inverse(order))
        assert view is not None
        waiting = next(filter(None, (self._view(tensor).transposes for tensor in ordered if tensor.size)), ())
        self._views[node.output] = dataclasses.replace(view, transposes=waiting)


def _in_order(tensor: Tensor, order: Order) -> Tensor:
    """A new tensor for the transposed values, which still says how the source's tensor of its name is laid out."""
    if len(order) != len(tensor.shape):
        shape = (1,) * (len(order) - len(tensor.shape)) + tensor.shape
        return Tensor("", permuted(shape, order), tensor.dtype, tensor.quantization)
    axes = permuted(inverse(order), tensor.source_axes or identity(len(order)))
    source_axes = None if axes == identity(len(axes)) or not tensor.name else axes
    return dataclasses.replace(tensor, shape=permuted(tensor.shape, order), source_axes=source_axes)


def _reordered(op: ops.Operator, order: Order) -> ops.Operator:
    match op:
        case ops.Concat() | ops.ArgReduce() | ops.Gather():
            return replace(op, axis=order.index(op.axis))
        case ops.Reduce():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case ops.Slice():
            return replace(op, starts=permuted(op.starts, order), steps=permuted(op.steps, order))
        case ops.Pad():
            return replace(op, before=permuted(op.before, order), after=permuted(op.after, order))
    return op
