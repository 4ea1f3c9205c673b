"""One operator of the file with its operands, as a converter sees it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Activation

from hybrid.graph import Quantization, Tensor, constant
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.reader import Declaration, Operation

_BOUNDS: dict[int, dict[str, Any]] = {
    Activation.NONE: {"low": None, "high": None},
    Activation.RELU: {"low": 0.0, "high": None},
    Activation.RELU_N1_TO_1: {"low": -1.0, "high": 1.0},
    Activation.RELU6: {"low": 0.0, "high": 6.0},
}


@dataclasses.dataclass
class Call:
    build: Builder
    operation: Operation
    operands: Sequence[Tensor | None]
    declared_inputs: Sequence[Declaration | None]
    declared_outputs: Sequence[Declaration]
    updates: dict[int, Tensor] = dataclasses.field(default_factory=dict)
    """Where a converter leaves the next value of each operand that is state, by position."""

    def __getitem__(self, option: str) -> Any:
        return self.operation.options[option]

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def raw(self, position: int) -> Tensor:
        """An operand as it is stored."""
        operand = self.operands[position] if self.has(position) else None
        need(operand, f"it lacks its operand {position}")
        assert operand
        return operand

    def declared(self, position: int) -> Declaration:
        self.raw(position)
        declaration = self.declared_inputs[position]
        assert declaration
        return declaration

    def input(self, position: int = 0) -> Tensor:
        """An operand in a type that operators take: floats, and values quantized other than in 8 bits, as float32."""
        x = self.raw(position)
        if self.declared(position).scales.size > 1 or (x.quantization and x.dtype == "int16"):
            return self.real(position)
        return self.build.cast(x, "float32") if x.is_float else x

    def image(self, position: int = 0) -> Tensor:
        x = self.input(position)
        need(len(x.shape) == 4, f"its operand {position} must have rank 4, found {list(x.shape)}")
        return x

    def real(self, position: int = 0) -> Tensor:
        """An operand, dequantized if it has scales."""
        x, declared = self.raw(position), self.declared(position)
        if x.is_float:
            return self.build.cast(x, "float32")
        if x.quantization or not declared.scales.size or x.data is None:
            return self.build.real(x)
        need(x.shape == declared.shape, f"its operand {position} does not fit its scales")
        along = [-1 if axis == declared.scale_axis else 1 for axis in range(len(x.shape))]
        steps = self.build.binary("sub", self.build.cast(x, "float32"), _floats(declared.zero_points, along))
        return self.build.binary("mul", steps, _floats(declared.scales, along))

    def value(self, position: int) -> np.ndarray:
        """An operand that decides a shape, and so must be a constant."""
        x = self.raw(position)
        need(x.data is not None, f"the shape of its result depends on the data in {x.name!r}")
        assert x.data is not None
        return x.data

    def integers(self, position: int, count: int | None = None) -> list[int]:
        values = self.value(position)
        need(values.dtype.kind in "iu", f"its operand {position} must hold integers, found {values.dtype}")
        need(count in (None, values.size), f"its operand {position} must hold {count} values, found {values.size}")
        return values.ravel().tolist()

    def weights(self, position: int, channel_axis: int = 0) -> Tensor | None:
        """Quantized constant weights with their output channels first, or None if integer kernels cannot take them."""
        x, declared = self.raw(position), self.declared(position)
        if x.data is None or x.dtype not in ("int8", "uint8") or not declared.scales.size:
            return None
        data = np.ascontiguousarray(x.data.swapaxes(0, channel_axis))
        if x.quantization:
            return constant(data, x.name, x.quantization) if channel_axis else x
        if declared.scale_axis != channel_axis or len(set(declared.zero_points.tolist())) > 1:
            return None
        return constant(data, x.name, Quantization(1.0, int(declared.zero_points[0]), tuple(declared.scales.tolist())))

    @property
    def result(self) -> Tensor:
        """The first result as the file declares it. Only its type and quantization are to be trusted."""
        return self.declared_outputs[0].tensor

    def in_8_bits(self, *positions: int) -> bool:
        """Whether these operands and the result are all quantized in 8 bits."""
        return all(t.quantization and t.dtype != "int16" for t in (self.result, *map(self.raw, positions)))

    def operands_alike(self, *positions: int) -> tuple[list[Tensor], Tensor]:
        """The operands and a pattern for the result: all in 8 bits if the file has them so, else none."""
        if self.in_8_bits(*positions):
            return [self.raw(position) for position in positions], self.result
        operands = [self.real(position) for position in positions]
        return operands, operands[0]

    @property
    def bounds(self) -> dict[str, Any]:
        """The fused activation, as the attributes of a clipping operator."""
        code = self["FusedActivationFunction"]
        need(code in _BOUNDS, f"the fused activation {code} is not supported here")
        return _BOUNDS[code]

    def activate(self, x: Tensor) -> Tensor:
        """Applies the fused activation of a recurrent operator."""
        if self["FusedActivationFunction"] == Activation.TANH:
            return self.build.unary("tanh", x)
        return self.build.clip(x, **self.bounds)


Converter = Callable[[Builder, Call], Tensor | list[Tensor]]
"""Adds an operator's work and returns its results. Converting those to their declared types is the caller's job."""


def _floats(values: np.ndarray, shape: Sequence[int]) -> Tensor:
    return constant(values.astype(np.float32).reshape(shape))
