"""Joins elementwise nodes to each other and to the kernel before them, so that their values stay in registers."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hybrid.graph import Graph, Node, Tensor, ops
from hybrid.graph.byte_functions import ELEMENTWISE
from hybrid.lowering import elementwise
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.terms import Codes, Epilogue, Term
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.formula import working_type

_LONGEST_TAIL = 12
_LARGEST_WIDENED_CONSTANT = 4096
"""In elements. Smaller constants are stored in their working type, which saves converting them at each use."""


@dataclasses.dataclass(eq=False)
class Group:
    """Nodes of one shape that make one call. Only the last one's result is stored."""

    head: Node | None
    tail: list[Node]
    """Elementwise, in order."""

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.tail] if self.head else self.tail

    @property
    def node(self) -> Node:
        return self.nodes[0]

    def epilogue(self, schedule: Schedule, head_result: Term | Codes | None = None) -> Epilogue:
        """Decides where the group's result lies, and gives the formula that leads there from the head's."""
        values = {self.head.output: head_result} if self.head and head_result else {}

        def operand(tensor: Tensor) -> Term:
            value = values[tensor] if tensor in values else read(schedule, tensor)
            if isinstance(value, Codes):
                return value.clamped()
            return value.apply("half") if tensor in values and tensor.dtype == "float16" else value

        last = self.nodes[-1]
        for node in self.tail:
            if not isinstance(node.op, ops.Table):
                values[node.output] = elementwise.term_of(schedule.isa, node, [operand(t) for t in node.inputs])
        target = schedule.target(last.output)
        if not isinstance(last.op, ops.Table):
            return _storing(values[last.output], last.output.dtype, target.dtype, target)
        codes = last.inputs[0]
        stored = _storing(values[codes], codes.dtype, "uint8", target)
        return dataclasses.replace(stored, table=stored_table(last, "uint8", target.dtype))


def stored_table(node: Node, source_type: str, target_type: str) -> View:
    """A Table's entries as the target holds them, in the order of the source's bytes read as unsigned."""
    entries = np.asarray(node.inputs[1].data).astype(np.int64) + code_shift(node.output.dtype, target_type)
    return View.of_constant(np.roll(entries, 128 if source_type == "int8" else 0).astype(target_type))


def fuse(graph: Graph, takes_tail: Callable[[Node], bool]) -> list[Group]:
    """The groups in an order in which they can run."""
    readers, outputs = graph.consumers(), set(graph.outputs)
    owners: dict[Node, Group] = {}
    groups = []
    for node in reversed(graph.nodes):
        users = readers.get(node.output, [])
        group = owners[users[0]] if users and node.output not in outputs else None
        read_by_one_tail = all(owners[user] is group and user is not owners[user].head for user in users)
        if not (group and read_by_one_tail and _may_join(node, group, takes_tail)):
            group = Group(None, [])
            groups.append(group)
        owners[node] = group
        if isinstance(node.op, ELEMENTWISE):
            group.tail.insert(0, node)
        else:
            group.head = node
    return groups[::-1]


def is_known(node: Node) -> bool:
    """Whether the results can be computed now: each operand is a constant or has no elements."""
    return bool(node.inputs) and all(tensor.data is not None or not tensor.size for tensor in node.inputs)


def _may_join(node: Node, group: Group, takes_tail: Callable[[Node], bool]) -> bool:
    """A table is looked up as a result is stored, so nothing can follow it."""
    if is_known(node) or isinstance(node.op, ops.Table) or node.output.shape != group.tail[-1].output.shape:
        return False
    if isinstance(node.op, ELEMENTWISE):
        return len(group.tail) < _LONGEST_TAIL
    return group.head is None and takes_tail(node)


def read(schedule: Schedule, tensor: Tensor) -> Term:
    if tensor.data is not None and (
        tensor.size < _LARGEST_WIDENED_CONSTANT or tensor.dtype == working_type(tensor.dtype)
    ):
        return Term.constant(tensor.data, working_type(tensor.dtype))
    view = schedule.adjacent(tensor)
    shift = code_shift(tensor.dtype, view.dtype)
    return Term.load(view) - shift if shift else Term.load(view)


def _storing(value: Term | Codes, dtype: str, stored_type: str, target: View) -> Epilogue:
    shift = code_shift(dtype, stored_type)
    if isinstance(value, Term):
        return Epilogue.storing(value + shift if shift else value, target)
    bounds = value.low + shift, value.high + shift
    return dataclasses.replace(Epilogue.storing(value.moved(shift), target), bounds=bounds, high_half=value.high_half)
