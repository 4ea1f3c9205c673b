"""Samples: an array with a sample axis, a dict of such arrays, or an iterable of inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from hybrid.graph.structure import Tensor
from tvm_ext.errors import Error

Samples = Any
"""An array with one more leading axis than the input (or its batch axis of 1 replaced), a dict of such arrays by input
name, or an iterable of inputs, each an array, a dict of arrays, or a tuple of arrays in input order."""


def stacked(samples: Samples, inputs: Sequence[Tensor]) -> list[np.ndarray] | None:
    """One array of shape `(count, *input.shape)` for each input, or None if `samples` is an iterable of inputs.

    The arrays are views where that is possible, so their types and strides are the caller's: see `converted`.
    """
    if not isinstance(samples, Mapping) and not _is_array(samples):
        return None
    arrays = [_with_sample_axis(a, tensor) for a, tensor in zip(_by_input(samples, inputs), inputs, strict=True)]
    if len({len(array) for array in arrays}) > 1:
        counts = ", ".join(f"{len(array)} for {tensor.name!r}" for array, tensor in zip(arrays, inputs, strict=True))
        raise Error(f"Every input needs the same number of samples; got {counts}.")
    return arrays


def each(samples: Samples, inputs: Sequence[Tensor]) -> Iterator[list[np.ndarray]]:
    """The inputs of one call at a time, compact and of the right shapes and types. An iterable is consumed once."""
    arrays = stacked(samples, inputs)
    if arrays is None and (isinstance(samples, str | bytes) or not isinstance(samples, Iterable)):
        raise Error(
            f"Samples must be an array, a dict of arrays or an iterable of inputs; got {type(samples).__name__}."
        )
    if arrays is not None:
        for call in zip(*arrays, strict=True):
            yield list(map(converted, map(np.asarray, call), inputs))
        return
    ready = (inputs[0].shape, np.dtype(inputs[0].dtype)) if len(inputs) == 1 else None
    for sample in samples:
        # The usual case is worth a short cut, since a whole call may take only microseconds.
        if type(sample) is np.ndarray and (sample.shape, sample.dtype) == ready and sample.flags.c_contiguous:
            yield [sample]
        else:
            yield list(map(converted, _one_call(sample, inputs), inputs))


def count(samples: Samples, inputs: Sequence[Tensor]) -> int | None:
    """How many samples there are, if that is known without consuming them."""
    if arrays := stacked(samples, inputs):
        return len(arrays[0])
    return len(samples) if isinstance(samples, Sized) else None


def converted(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A compact array of the tensor's type. Another width of the same kind is converted if every value fits."""
    if array.dtype == tensor.dtype:
        return np.asarray(array, order="C")
    given, wanted = array.dtype, np.dtype(tensor.dtype)
    # uint8 for int8 is the wrong encoding, even where the values fit.
    if given.kind != wanted.kind and ({given.kind, wanted.kind} != {"i", "u"} or given.itemsize == wanted.itemsize):
        raise mismatch(array, tensor)
    with np.errstate(over="ignore"):
        result = np.asarray(array, tensor.dtype, order="C")
    if not np.array_equal(*((np.isfinite(result), np.isfinite(array)) if tensor.is_float else (result, array))):
        raise Error(f"Input {tensor.name!r} expects {tensor.dtype}, got {array.dtype} values that do not fit in it.")
    return result


def _is_array(value: object) -> bool:
    return any(hasattr(value, name) for name in ("__array__", "__array_interface__", "__dlpack__"))


def as_array(value: Any, tensor: Tensor) -> np.ndarray:
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        return np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"Input {tensor.name!r} cannot be read as an array: {error}") from error


def _by_input(value: Any, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    names = [tensor.name for tensor in inputs]
    if isinstance(value, Mapping):
        if set(value) != set(names):
            raise Error(f"The samples name the inputs {list(value)}, but the model's inputs are {names}.")
        values = [value[name] for name in names]
    elif isinstance(value, tuple | list) and len(value) == len(inputs) and all(map(_is_array, value)):
        values = list(value)
    elif len(inputs) == 1:
        values = [value]
    else:
        raise Error(f"The model's inputs are {names}: give the samples as a dict with these keys.")
    return [as_array(item, tensor) for item, tensor in zip(values, inputs, strict=True)]


def _is_one_sample(shape: tuple[int, ...], tensor: Tensor) -> bool:
    return tensor.shape in (shape, (1, *shape))


def _with_sample_axis(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    if not array.ndim or not _is_one_sample(array.shape[1:], tensor):
        sample = tensor.shape[1:] if tensor.shape[:1] == (1,) else tensor.shape
        expected = ", ".join(["samples", *map(str, sample)])
        raise Error(
            f"Input {tensor.name!r} expects samples as {tensor.dtype}[{expected}], "
            f"got {array.dtype}{list(array.shape)}."
        )
    return array.reshape(len(array), *tensor.shape)


def _one_call(sample: Any, inputs: Sequence[Tensor]) -> list[np.ndarray]:
    if type(sample) is np.ndarray and len(inputs) == 1 and _is_one_sample(sample.shape, inputs[0]):
        return [sample.reshape(inputs[0].shape)]
    arrays = _by_input(sample, inputs)
    for array, tensor in zip(arrays, inputs, strict=True):
        if not _is_one_sample(array.shape, tensor):
            raise mismatch(array, tensor)
    return [array.reshape(tensor.shape) for array, tensor in zip(arrays, inputs, strict=True)]


def mismatch(array: np.ndarray, tensor: Tensor) -> Error:
    return Error(
        f"Input {tensor.name!r} expects {tensor.dtype}{list(tensor.shape)}, got {array.dtype}{list(array.shape)}."
    )
