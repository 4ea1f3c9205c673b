"""Recurrent operators. Their state is among their operands, and they leave its next value in `call.updates`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tflite import ActivationFunctionType as Activation

from hybrid.graph import Quantization, Tensor, constant, fixed_point, ops
from hybrid.importers.tflite.builder import MOST_ROUNDS, Builder, need
from hybrid.importers.tflite.call import Call, Converter

_INPUT, _FORGET, _CELL, _OUTPUT = _GATES = range(4)


class _Positions(NamedTuple):
    """Where one direction of an LSTM has its operands. Weights and biases are four in a row, one for each gate."""

    weights: int = 1
    recurrent_weights: int = 5
    peepholes: int = 9
    biases: int = 12
    projection: int = 16
    hidden: int = 18
    cell: int = 19
    norms: int = 20


_FORWARDS = _Positions(hidden=35, cell=36, norms=48)
_BACKWARDS = _Positions(18, 22, 26, 29, 33, 37, 38, 48)


def _over_time(build: Builder, call: Call, x: Tensor, recurrence: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of x[T, N, K] to a sequence in the operator's own layout, or to a single step."""
    if len(x.shape) == 2:
        return build.reshape(recurrence(build.reshape(x, (1, *x.shape))), (x.shape[0], -1))
    need(len(x.shape) == 3 and x.size, f"its input cannot have the shape {list(x.shape)}")
    axes = (0, 1, 2) if call["TimeMajor"] else (1, 0, 2)
    steps = x.shape[axes[0]]
    # Only the int8 LSTM has a kernel that loops over time.
    need(x.quantization or steps <= MOST_ROUNDS, f"its sequence has {steps:,} steps; the limit is {MOST_ROUNDS:,}")
    return build.transpose(recurrence(build.transpose(x, axes)), axes)


def _unroll(build: Builder, sequence: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
    return build.stack([step(build.pick(sequence, 0, time)) for time in range(sequence.shape[0])], 0)


def _state(build: Builder, call: Call, position: int, batch: int) -> Tensor:
    return build.reshape(call.real(position), (batch, -1))


def _cell_limit(call: Call) -> float | None:
    return call["CellClip"] if call["CellClip"] > 0 else None


def _is_plain(call: Call, at: _Positions) -> bool:
    """Whether an LSTM has all four gates, tanh, and no peepholes, projection or normalization."""
    extras = (at.peepholes + 1, at.projection, at.norms + _FORGET)
    return (
        call.has(at.weights) and call["FusedActivationFunction"] == Activation.TANH and not any(map(call.has, extras))
    )


def _quantized_lstm(build: Builder, call: Call, at: _Positions, x: Tensor) -> Tensor:
    def joined(first: int) -> Tensor:
        parts = [call.raw(first + gate) for gate in _GATES]
        need(all(p.quantization and not p.quantization.zero_point for p in parts), "its weights must be symmetric")
        data = build.concat([build.cast(part, "int8") for part in parts], 0).data
        need(data is not None, "its weights must be constants")
        scales = [fixed_point.quantization_of(part).scale for part in parts for _ in range(part.shape[0])]
        return constant(np.asarray(data), quantization=Quantization(1.0, 0, tuple(scales)))

    hidden, cell = (build.reshape(call.raw(position), (x.shape[1], -1)) for position in (at.hidden, at.cell))
    bias = build.concat([call.raw(at.biases + gate) for gate in _GATES], 0)
    op = ops.QuantizedLstm(cell_limit=_cell_limit(call))
    operands = [x, joined(at.weights), bias, joined(at.recurrent_weights), hidden, cell]
    y, call.updates[at.cell] = build.recur(op, operands)
    call.updates[at.hidden] = build.narrow(y, 0, y.shape[0] - 1, y.shape[0])
    return y


def _float_lstm(build: Builder, call: Call, at: _Positions, x: Tensor) -> Tensor:
    gates = [gate for gate in _GATES if gate != _INPUT or call.has(at.weights)]
    weights, recurrent_weights, bias = (
        build.concat([call.real(first + gate) for gate in gates], 0)
        for first in (at.weights, at.recurrent_weights, at.biases)
    )
    normalized = call.has(at.norms + _FORGET)
    projections = build.dense(x, weights, None if normalized else bias)
    hidden, cell = _state(build, call, at.hidden, x.shape[1]), _state(build, call, at.cell, x.shape[1])
    width, limit = cell.shape[1], _cell_limit(call)

    def gate_input(sums: Tensor, gate: int) -> Tensor:
        y = build.narrow(sums, 1, gates.index(gate) * width, (gates.index(gate) + 1) * width)
        if gate != _CELL and call.has(at.peepholes + 1):
            y = build.binary("add", y, build.binary("mul", cell, call.real(at.peepholes + min(gate, 2))))
        if normalized:
            y = build.apply(ops.LayerNorm(1e-8), [y, call.real(at.norms + gate), call.real(at.biases + gate)], y.shape)
        return y

    def step(projection: Tensor) -> Tensor:
        nonlocal hidden, cell
        sums = build.binary("add", projection, build.dense(hidden, recurrent_weights))
        kept = build.unary("sigmoid", gate_input(sums, _FORGET))
        taken = build.unary("sigmoid", gate_input(sums, _INPUT)) if _INPUT in gates else build.binary("sub", 1, kept)
        news = build.binary("mul", taken, call.activate(gate_input(sums, _CELL)))
        cell = build.clip(build.binary("add", build.binary("mul", kept, cell), news), limit and -limit, limit)
        hidden = build.binary("mul", build.unary("sigmoid", gate_input(sums, _OUTPUT)), call.activate(cell))
        if call.has(at.projection):
            offset = call.real(at.projection + 1) if call.has(at.projection + 1) else None
            hidden = build.dense(hidden, call.real(at.projection), offset)
            hidden = build.clip(hidden, -call["ProjClip"], call["ProjClip"]) if call["ProjClip"] > 0 else hidden
        return hidden

    if _is_plain(call, at):
        y, cell = build.recur(ops.Lstm(cell_limit=limit), [projections, recurrent_weights, hidden, cell])
        hidden = build.narrow(y, 0, y.shape[0] - 1, y.shape[0])
    else:
        y = _unroll(build, projections, step)
    call.updates.update({at.hidden: hidden, at.cell: cell})
    return y


def _lstm(build: Builder, call: Call) -> Tensor:
    need(not call["KernelType"] and not call["DiagonalRecurrentTensors"], "this kind of LSTM is not supported")
    at = _Positions()
    if call.in_8_bits(0, at.hidden) and call.raw(at.cell).dtype == "int16" and _is_plain(call, at):
        return _over_time(build, call, call.raw(0), lambda x: _quantized_lstm(build, call, at, x))
    return _over_time(build, call, call.real(), lambda x: _float_lstm(build, call, at, x))


def _rnn_direction(build: Builder, call: Call, first: int, x: Tensor) -> Tensor:
    """The weights, recurrent weights, bias and state are the operands from `first` on."""
    call.updates[first + 3] = _state(build, call, first + 3, x.shape[1])

    def step(projection: Tensor) -> Tensor:
        sums = build.binary("add", projection, build.dense(call.updates[first + 3], call.real(first + 1)))
        call.updates[first + 3] = call.activate(sums)
        return call.updates[first + 3]

    return _unroll(build, build.dense(x, call.real(first), call.real(first + 2)), step)


def _rnn(build: Builder, call: Call) -> Tensor:
    return _over_time(build, call, call.real(), lambda x: _rnn_direction(build, call, 1, x))


def _bidirectional(build: Builder, call: Call) -> list[Tensor]:
    is_lstm = call.operation.kind.endswith("LSTM")
    need(not call.has(39 if is_lstm else 9), "an auxiliary input is not supported")

    def forwards(x: Tensor) -> Tensor:
        return _float_lstm(build, call, _FORWARDS, x) if is_lstm else _rnn_direction(build, call, 1, x)

    def backwards(x: Tensor) -> Tensor:
        x = build.index(x, [slice(None, None, -1)])
        y = _float_lstm(build, call, _BACKWARDS, x) if is_lstm else _rnn_direction(build, call, 5, x)
        return build.index(y, [slice(None, None, -1)])

    results = [_over_time(build, call, call.real(), direction) for direction in (forwards, backwards)]
    return [build.concat(results, -1)] if call["MergeOutputs"] else results


def _svdf(build: Builder, call: Call) -> Tensor:
    """Each filter remembers its last few features, and weighs them over time. A unit sums `Rank` filters."""
    x, time_weights, rank = call.real(0), call.real(2), call["Rank"]
    need(len(x.shape) == len(time_weights.shape) == 2 and rank > 0, "its operands or its rank are not valid")
    features = build.reshape(build.dense(x, call.real(1)), (x.shape[0], -1, 1))
    memory = build.reshape(call.real(4), (x.shape[0], *time_weights.shape))
    call.updates[4] = build.concat([build.narrow(memory, 2, 1, memory.shape[2]), features], 2)
    weighted = build.binary("mul", call.updates[4], time_weights)
    units = build.reshape(weighted, (x.shape[0], -1, rank * memory.shape[2]))
    sums = build.reshape(build.reduce(ops.Reduce("sum", (2,)), units), units.shape[:2])
    return call.activate(build.binary("add", sums, call.real(3)) if call.has(3) else sums)


CONVERTERS: dict[str, Converter] = {
    "LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "BIDIRECTIONAL_SEQUENCE_LSTM": _bidirectional,
    "RNN": _rnn,
    "UNIDIRECTIONAL_SEQUENCE_RNN": _rnn,
    "BIDIRECTIONAL_SEQUENCE_RNN": _bidirectional,
    "SVDF": _svdf,
}
