"""From what a caller passes to arrays of exactly the type and shape that a model takes."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybrid.archive.records import spell
from hybrid.graph import Tensor, samples
from tvm_ext.errors import Error


def arrange(inputs: Sequence[Tensor], /, *values: object, **named: object) -> list[np.ndarray]:
    """Arguments by position and by name, as compact arrays in input order."""
    if len(values) > len(inputs):
        raise Error(f"The model takes {len(inputs)} input(s), {_listed(inputs)}; got {len(values)}.")
    if len(values) == len(inputs) and not named:
        return list(map(conform, inputs, values))
    for tensor, value in zip(inputs, values, strict=False):
        if tensor.name in named:
            raise Error(f"Input '{tensor.name}' is given both by position and by name.")
        named[tensor.name] = value
    return list(map(conform, inputs, in_order(inputs, named)))


def in_order(inputs: Sequence[Tensor], named: Mapping[str, object]) -> list[object]:
    """One value for each input. Unknown and missing names are refused."""
    if type(named) is not dict and not isinstance(named, Mapping):
        raise Error(f"Expected a dict of arrays by input name ({_listed(inputs)}), got {type(named).__name__}.")
    values = [named[tensor.name] for tensor in inputs if tensor.name in named]
    if len(values) < len(named):
        raise unknown_input(inputs, next(name for name in named if all(tensor.name != name for tensor in inputs)))
    if len(values) < len(inputs):
        missing = next(tensor for tensor in inputs if tensor.name not in named)
        raise Error(f"Input '{missing.name}' is missing; it expects {spell(missing)}.")
    return values


def unknown_input(inputs: Sequence[Tensor], key: object) -> Error:
    return Error(f"The model has no input {key!r}; its inputs are {_listed(inputs)}.")


def conform(tensor: Tensor, value: object) -> np.ndarray:
    """`value` as a compact array for that input. It is copied only if it has to be."""
    array = value if type(value) is np.ndarray else samples.as_array(value, tensor)
    if array.shape != tensor.shape:
        raise samples.mismatch(array, tensor)
    return samples.converted(array, tensor)


def _listed(inputs: Sequence[Tensor]) -> str:
    return ", ".join(f"'{tensor.name}'" for tensor in inputs) or "none"
