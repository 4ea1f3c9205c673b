"""Runs TVM's code for a foreign node beside ONNX's reference. `foreign_check` does this in a process of its own."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from hybrid.graph import Node, Tensor, constant, interpreter, ops
from hybrid.importers.foreign import foreign_region, is_relax_call
from tvm_ext.cpus import Cpu
from tvm_ext.errors import Error
from tvm_ext.native.regions import LoadedRegion

Arrays = list[np.ndarray]
Random = np.random.Generator

_QUICK_SECONDS, _PATIENT_SECONDS = 0.5, 10.0
"""CPU time for one run of the reference, much of which loops in Python."""
_SLOWDOWN = 5
"""A trial that takes this many times as long as the first is given up."""
_FEWEST_VALUES, _MOST_ROUNDS = 64, 6
"""A trial is repeated if the operands are too small to hold a good mix."""


@dataclasses.dataclass(frozen=True)
class _Trial:
    name: str
    floats: Callable[[Random, ops.Shape], np.ndarray]
    integers: tuple[int, int] | None
    """The least and greatest, or None for all that the type holds."""
    judged: Callable[[np.ndarray], np.ndarray] | None = None
    """Which of the reference's results count. It overflows needlessly itself, as in log(1 + exp(100))."""
    exact: bool = False
    """The inputs are chosen ties, so a difference in their last bits is no excuse."""


def _sprinkled(*values: float) -> Callable[[Random, ops.Shape], np.ndarray]:
    return lambda random, shape: np.where(
        random.random(shape) < 0.2, random.choice(values, shape), random.standard_normal(shape)
    )


_TRIALS = (
    _Trial("ordinary values", lambda random, shape: random.standard_normal(shape), (0, 1)),
    _Trial("values from 0 to 1", lambda random, shape: random.random(shape), (0, 0)),
    _Trial("positive values", lambda random, shape: 10 * random.random(shape), (0, 9)),
    _Trial("ties", lambda random, shape: random.integers(-5, 6, shape) / 2, (-2, 2), exact=True),
    _Trial("zeros", lambda random, shape: np.zeros(shape), (0, 0), exact=True),
    _Trial("some zeros", _sprinkled(0), (-1, 0)),
    _Trial("large values", lambda random, shape: 100 * random.standard_normal(shape), (-99, 99), np.isfinite),
    _Trial("huge values", _sprinkled(1e4, -1e4, 1e15, -1e15), None, np.isfinite),
    _Trial("infinities", _sprinkled(np.inf, -np.inf), (0, 1), lambda expected: ~np.isnan(expected)),
    _Trial("infinities", lambda random, shape: np.full(shape, -np.inf), (0, 0), lambda expected: ~np.isnan(expected)),
)
_NAN_TRIAL = _Trial("NaN", _sprinkled(np.nan), (0, 1))
"""Only for results of the operands' shape: ONNX does not say what a search for the extreme makes of NaN."""
_NAN_UNDEFINED = ("Pool", "Scatter", "TopK")


class _TooSlow(BaseException):
    """Not an `Exception`, which the reference would catch."""


def find_fault(node: Node, cpu: Cpu) -> str:
    """Why TVM's code must not be used for the node, or "" if it may be."""
    try:
        kernel = _load(node, cpu)
        if is_relax_call(node):  # it has no other meaning
            return ""
        with contextlib.suppress(_TooSlow):
            return _first_fault(node, kernel, _QUICK_SECONDS)
        smaller = _shrunk(node)
        return _first_fault(smaller, _load(smaller, cpu), _PATIENT_SECONDS)
    except Error as error:
        return str(error).rstrip(".")
    except _TooSlow:
        return "it is too large for TVM's code to be checked"


def _load(node: Node, cpu: Cpu) -> LoadedRegion:
    assert isinstance(node.op, ops.Foreign)
    return LoadedRegion(node.op.model, [(t.shape, t.dtype) for t in node.outputs], cpu)


def _first_fault(node: Node, kernel: LoadedRegion, seconds: float) -> str:
    assert isinstance(node.op, ops.Foreign)
    random, compared = np.random.default_rng(0), False
    largest = max(node.inputs, key=lambda tensor: tensor.size, default=node.output)
    elementwise = node.output.shape == largest.shape and not any(word in node.op.op_type for word in _NAN_UNDEFINED)
    rounds = min(_FEWEST_VALUES // max(largest.size, 1) + 1, _MOST_ROUNDS)
    for trial in (*_TRIALS, *[_NAN_TRIAL] * elementwise) * rounds:
        inputs = [_operand(tensor, trial, random) for tensor in node.inputs]
        start = time.process_time()
        try:
            with _cpu_time_limit(seconds):
                expected = interpreter.evaluate(node, inputs)
        except Error:  # these values are not valid for this operator
            continue
        except _TooSlow:
            if compared:  # the values are the cause, such as a huge region to sample
                continue
            raise
        if not compared:
            seconds = _QUICK_SECONDS + _SLOWDOWN * (time.process_time() - start)
        results, status = kernel(inputs)
        if status and any(array.dtype.kind in "iu" and array.any() for array in inputs):
            continue  # the reference wraps some bad indices around
        if status or not _agree(node, trial, inputs, results, expected):
            return f"TVM's code for it differs from ONNX's reference on {trial.name}"
        compared = True
    return "" if compared else "ONNX's reference took none of the inputs with which TVM's code was to be checked"


def _operand(tensor: Tensor, trial: _Trial, random: Random) -> np.ndarray:
    if tensor.dtype == "bool":
        values = random.random(tensor.shape) < 0.5
    elif np.dtype(tensor.dtype).kind in "iu":
        limits = np.iinfo(tensor.dtype)
        low, high = trial.integers or (limits.min, limits.max)
        values = random.integers(max(low, limits.min), high, tensor.shape, np.dtype(tensor.dtype), endpoint=True)
    else:
        values = trial.floats(random, tensor.shape)
    with np.errstate(over="ignore"):
        return np.array(values, tensor.dtype)


def _agree(node: Node, trial: _Trial, inputs: Arrays, results: Arrays, expected: Arrays) -> bool:
    """Floats may differ by rounding, and by what a change in the inputs' last bits does to the reference."""
    if all(_close(trial, result, value, value) for result, value in zip(results, expected, strict=True)):
        return True
    if trial.exact:
        return False
    random, spread = np.random.default_rng(1), [[value] for value in expected]
    for _ in range(3):
        for values, value in zip(spread, interpreter.evaluate(node, [_nudged(x, random) for x in inputs]), strict=True):
            values.append(value)
    return all(
        _close(trial, result, values[0], np.stack(values)) for result, values in zip(results, spread, strict=True)
    )


def _nudged(array: np.ndarray, random: Random) -> np.ndarray:
    if array.dtype.kind != "f":
        return array
    return np.array(array * (1 + np.finfo(array.dtype).eps * random.uniform(-4, 4, array.shape)), array.dtype)


def _close(trial: _Trial, result: np.ndarray, expected: np.ndarray, nearby: np.ndarray) -> bool:
    if expected.dtype.kind != "f" or not expected.size:
        return np.array_equal(result, expected)
    tolerance = max(1e-5, 4 * float(np.finfo(expected.dtype).eps))
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = max(float(np.median(sizes)) if sizes.size else 0, 0.1)
    with np.errstate(invalid="ignore"):
        shift = np.nan_to_num(np.abs(nearby - expected), posinf=0).reshape(-1, *expected.shape).max(0)
        close = np.isclose(result, expected, tolerance, tolerance * typical + 4 * shift, equal_nan=True)
    return bool(np.all(close | ~trial.judged(expected) if trial.judged else close))


def _shrunk(node: Node) -> Node:
    """The same operator on smaller operands, if it allows them. Sizes keep their remainders by common strides."""
    assert isinstance(node.op, ops.Foreign)
    model = onnx.load_from_string(node.op.model)
    operands = {tensor.name: constant(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    fixed = {size for tensor in operands.values() for size in tensor.shape}
    for info, tensor in zip(model.graph.input, node.inputs, strict=True):
        shape = tuple(size if size in fixed else min(size, 6 + (size - 6) % 12) for size in tensor.shape)
        operands[info.name] = Tensor(tensor.name, shape, tensor.dtype)
    results = {info.name: info.name for info in model.graph.output}
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    try:
        return foreign_region(node.op.op_type, model.graph.node, operands, results, opsets=opsets)
    except Error:
        return node


@contextlib.contextmanager
def _cpu_time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _TooSlow

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
