"""Which of the archive's constants belongs to which node of a Marvell layer.

The names in the description are not the archive's. TVM numbers the archive's `<symbol>_const_<n>` in a depth-first
walk from the outputs: an operator's own constants, then its operands from left to right. The walk is repeated here.
A sum's constant is an operand, on either side, and so is the value of a fused pad, which the description omits.
"""

import collections
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from hybrid.importers.marvell.description import ConstantRecord, Description, Step
from tvm_ext.errors import Error

Bound = Mapping[Step, Mapping[str, np.ndarray]]
"""Each operator's constants by role."""

_OWN_ROLES = ("kernel", "bias", "gamma", "beta", "mean", "var")
_PADDED_KINDS = ("Conv2D", "Maxpool2D", "Avgpool2D")


def bind_constants(symbol: str, description: Description, constants: Mapping[str, np.ndarray]) -> Bound:
    names = itertools.takewhile(constants.__contains__, (f"{symbol}_const_{n}" for n in itertools.count()))
    queue = _Queue([constants[name] for name in names])
    bound: dict[Step, dict[str, np.ndarray]] = {}
    for step, entering in _walk(description):
        own = bound.setdefault(step, {})
        for role in _OWN_ROLES if entering else ():
            record = getattr(step.attributes, f"{role}_const")
            if record.shape is not None:
                own[role] = queue.take(record, f"the {role} of {step}")
        addend = step.attributes.input_const
        if addend.shape is not None and "input" not in own and (not entering or queue.offers(addend)):
            own["input"] = queue.take_only_match(addend, f"the constant of {step}")
        if not entering and step.kind in _PADDED_KINDS:
            queue.padded.append(step)
    queue.finish()
    for step in (*description.inputs, *description.operators):
        if step not in bound:
            raise Error(f"nothing reads {step}, so it is unclear what the layer does with it.")
    return bound


def _walk(description: Description) -> Iterator[tuple[Step, bool]]:
    """Each step on entering it, and again on leaving it."""
    stack = [(step, True) for step in reversed(description.outputs)]
    seen = set()
    while stack:
        step, entering = stack.pop()
        if entering:
            if step in seen:
                continue
            seen.add(step)
            stack += [(step, False), *((operand, True) for operand in reversed(step.operands))]
        yield step, entering


class _Queue:
    """The layer's constants, in the order of their numbers."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._waiting = collections.deque(arrays)
        self._by_size = collections.defaultdict(list)
        for array in arrays:
            self._by_size[array.size].append(array)
        self.padded: list[Step] = []
        """The operators that could own a pad's value, if one comes next."""

    def offers(self, record: ConstantRecord) -> bool:
        self._skip_pad_values(record)
        return bool(self._waiting) and _matches(self._waiting[0], record)

    def take(self, record: ConstantRecord, what: str) -> np.ndarray:
        if not self.offers(record):
            raise self._mismatch(f"the archive has no constant that matches {what}.")
        self.padded.clear()
        return self._waiting.popleft()

    def take_only_match(self, record: ConstantRecord, what: str) -> np.ndarray:
        """For a constant whose place in the order is not certain."""
        array = self.take(record, what)
        for other in self._by_size[array.size]:
            if _matches(other, record) and not np.array_equal(other.ravel(), array.ravel(), equal_nan=True):
                raise Error(f"several of the archive's constants match {what}.")
        return array

    def finish(self) -> None:
        self._skip_pad_values(ConstantRecord())
        if self._waiting:
            raise self._mismatch("the archive has constants for it that the description does not mention.")

    def _skip_pad_values(self, wanted: ConstantRecord) -> None:
        for _ in self.padded:
            if not self._pad_value_is_next() or self._waiting[0] != 0 or _matches(self._waiting[0], wanted):
                return
            self._waiting.popleft()
            for step in self.padded:
                if step.kind != "Conv2D" and any(step.attributes.padding):
                    raise Error(f"a fused pad may belong to {step}, whose border would then be zeros.")

    def _pad_value_is_next(self) -> bool:
        return bool(self.padded and self._waiting) and self._waiting[0].ndim == 0

    def _mismatch(self, message: str) -> Error:
        if self._pad_value_is_next() and self._waiting[0] != 0:
            return Error(f"{self.padded[-1]} seems to have a fused pad whose value is {self._waiting[0]}, not 0.")
        return Error(message)


def _matches(array: np.ndarray, record: ConstantRecord) -> bool:
    """The generator adds axes of size 1 to shapes, and prints the extremes exactly, ignoring NaN."""
    if record.shape is None or array.dtype != np.float32 or array.size != math.prod(record.shape):
        return False
    if [n for n in array.shape if n != 1] != [n for n in record.shape if n != 1]:
        return False
    if record.min is None or record.max is None:
        return True
    try:
        noted = np.float32(record.min), np.float32(record.max)
    except ValueError:
        return False
    return noted == (np.fmin.reduce(array, None, initial=np.inf), np.fmax.reduce(array, None, initial=-np.inf))
