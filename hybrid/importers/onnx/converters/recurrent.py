"""LSTM, GRU and RNN. A plain LSTM has an operator of its own; the others are unrolled over time."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from hybrid.graph import Node, Tensor, constant, ops
from hybrid.importers.builder import Builder, rearranged
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect

_MAX_UNROLLED_STEPS = 1024
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PARAMETERS = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softsign": (), "Softplus": (), "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"),
}  # fmt: skip
_Activation = Callable[[Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class _Direction:
    """The parameters of one pass over the sequence. Gates lie along the last axis, in ONNX's order."""

    weights: Tensor
    recurrence: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    peepholes: Tensor | None
    activations: list[_Activation]
    backwards: bool


@converts("LSTM", "GRU", "RNN", ignores=("hidden_size", "linear_before_reset", "clip"))
def recurrent(
    node: SourceNode,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> list[Tensor]:
    build, batch_first = node.build, node.get("layout")
    expect(x.size and recurrence.size and not node.get("input_forget"))
    demand(
        all(t is None or len(t.shape) == 3 for t in (x, weights, recurrence, h, c)),
        f"an operand of {node.op_type} has the wrong rank",
    )
    if batch_first:
        x = build.transpose(x, (1, 0, 2))
        h, c = (state and build.transpose(state, (1, 0, 2)) for state in (h, c))
    directions = _directions(node, x, weights, recurrence, bias, peepholes)
    zeros = constant(np.zeros((len(directions), x.shape[1], recurrence.shape[2]), np.float32))
    initial = [h or zeros, c or zeros] if node.op_type == "LSTM" else [h or zeros]
    demand(
        all(state.shape == zeros.shape for state in initial), f"the state of {node.op_type} must be {list(zeros.shape)}"
    )
    demand(lengths is None or lengths.shape == x.shape[1:2], f"{node.op_type} needs one length for each sequence")
    if lengths is not None and lengths.data is not None and (lengths.data == x.shape[0]).all():
        lengths = None
    plain = node.op_type == "LSTM" and recurrence.data is not None and not (lengths or peepholes or node.get("clip"))
    usual = node.get("activations") in (None, [], _DEFAULT_ACTIVATIONS["LSTM"] * len(directions))
    passes = []
    for index, direction in enumerate(directions):
        state = [build.pick(tensor, 0, index) for tensor in initial]
        passes.append(
            _lstm(build, direction, x, *state) if plain and usual else _unrolled(node, direction, x, state, lengths)
        )
    sequences, *finals = zip(*passes, strict=True)
    y = build.stack(sequences, 1)
    return [
        build.transpose(y, (2, 0, 1, 3)) if batch_first else y,
        *(build.stack(f, 1 if batch_first else 0) for f in finals),
    ]


def _directions(
    node: SourceNode, x: Tensor, weights: Tensor, recurrence: Tensor, bias: Tensor | None, peepholes: Tensor | None
) -> list[_Direction]:
    build, hidden = node.build, recurrence.shape[2]
    senses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(node.get("direction"), [])
    count, width = len(senses), _GATES[node.op_type] * hidden
    bias = bias or constant(np.zeros((count, 2 * width), np.float32))
    expected = [
        (weights, (count, width, x.shape[2])),
        (recurrence, (count, width, hidden)),
        (bias, (count, 2 * width)),
        (peepholes, (count, 3 * hidden)),
    ]
    for tensor, shape in expected:
        demand(tensor is None or tensor.shape == shape, f"{node.op_type} needs an operand of shape {list(shape)}")
    activations = _activations(node, count)
    each = len(activations) // count
    return [
        _Direction(
            build.transpose(build.pick(weights, 0, index), (1, 0)),
            build.transpose(build.pick(recurrence, 0, index), (1, 0)),
            build.slice(build.pick(bias, 0, index), {0: range(width)}),
            build.slice(build.pick(bias, 0, index), {0: range(width, 2 * width)}),
            peepholes and build.pick(peepholes, 0, index),
            activations[index * each : (index + 1) * each],
            backwards,
        )
        for index, backwards in enumerate(senses)
    ]


def _activations(node: SourceNode, directions: int) -> list[_Activation]:
    usual = _DEFAULT_ACTIVATIONS[node.op_type] * directions
    names = (node.get("activations") or usual)[: len(usual)]
    expect(len(names) == len(usual) and all(name in _PARAMETERS for name in names))
    values = {"alpha": list(node.get("activation_alpha", ())), "beta": list(node.get("activation_beta", ()))}
    return [
        functools.partial(
            node.scope.apply, name, **{key: values[key].pop(0) for key in _PARAMETERS[name] if values[key]}
        )
        for name in names
    ]


def _lstm(build: Builder, direction: _Direction, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    steps, hidden = x.shape[0], h.shape[1]
    # ONNX orders the gates input, output, forget, cell.
    order = constant(np.arange(4 * hidden).reshape(4, hidden)[[0, 2, 3, 1]].reshape(-1))
    in_time = {0: range(steps)[:: -1 if direction.backwards else 1]}
    bias = build.gather(build.binary("add", direction.input_bias, direction.recurrent_bias), order, 0)
    gates = build.binary("add", build.matmul(build.slice(x, in_time), build.gather(direction.weights, order, 1)), bias)
    recurrence = rearranged(build.gather(direction.recurrence, order, 1), np.transpose)
    results = Tensor("", (steps, *h.shape), "float32"), Tensor("", c.shape, "float32")
    y, last_c = build.add(Node(ops.Lstm(), (gates, recurrence, h, c), results, build.sources))
    return [build.slice(y, in_time), build.pick(y, 0, steps - 1), last_c]


def _unrolled(
    node: SourceNode, direction: _Direction, x: Tensor, state: list[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    build, steps = node.build, x.shape[0]
    expect(steps <= _MAX_UNROLLED_STEPS)
    cells: dict[str, Callable[..., list[Tensor]]] = {"RNN": _rnn_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}
    projected = build.binary("add", build.matmul(x, direction.weights), direction.input_bias)
    zero, outputs = constant(np.zeros((), np.float32)), {}
    for step in range(steps)[:: -1 if direction.backwards else 1]:
        new = cells[node.op_type](node, direction, build.pick(projected, 0, step), *state)
        if lengths is None:
            state, outputs[step] = new, new[0]
        else:
            running = build.binary(
                "less", constant(np.array(step, lengths.dtype)), build.reshape(lengths, (lengths.size, 1))
            )
            state = [build.where(running, after, before) for after, before in zip(new, state, strict=True)]
            outputs[step] = build.where(running, new[0], zero)
    return [build.stack([outputs[step] for step in range(steps)], 0), *state]


def _recurrence(build: Builder, direction: _Direction, h: Tensor, gates: range | None = None) -> Tensor:
    """The state's share of all gates, or of a range of their columns."""
    columns = gates or range(direction.recurrence.shape[1])
    product = build.matmul(h, build.slice(direction.recurrence, {1: columns}))
    return build.binary("add", product, build.slice(direction.recurrent_bias, {0: columns}))


def _gate(node: SourceNode, activation: _Activation, *terms: Tensor | None) -> Tensor:
    total = functools.reduce(functools.partial(node.build.binary, "add"), filter(None, terms))
    limit = node.get("clip")
    demand(limit is None or limit >= 0, f"{node.op_type} has the clip {limit}")
    return activation(node.build.clip(total, -limit, limit) if limit else total)


def _rnn_cell(node: SourceNode, direction: _Direction, x: Tensor, h: Tensor) -> list[Tensor]:
    return [_gate(node, direction.activations[0], x, _recurrence(node.build, direction, h))]


def _gru_cell(node: SourceNode, direction: _Direction, x: Tensor, h: Tensor) -> list[Tensor]:
    build, hidden, (f, g) = node.build, h.shape[1], direction.activations
    x_gates, x_candidate = build.split(x, 1, (2 * hidden, hidden))
    gates = _gate(node, f, x_gates, _recurrence(build, direction, h, range(2 * hidden)))
    update, reset = build.split(gates, 1, (hidden, hidden))
    last = range(2 * hidden, 3 * hidden)
    if node.get("linear_before_reset"):
        remembered = build.binary("mul", _recurrence(build, direction, h, last), reset)
    else:
        remembered = _recurrence(build, direction, build.binary("mul", h, reset), last)
    candidate = _gate(node, g, x_candidate, remembered)
    return [build.binary("add", candidate, build.binary("mul", update, build.binary("sub", h, candidate)))]


def _lstm_cell(node: SourceNode, direction: _Direction, x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    build, hidden, (f, g, squash) = node.build, h.shape[1], direction.activations
    entry, output, forget, candidate = build.split(
        build.binary("add", x, _recurrence(build, direction, h)), 1, [hidden] * 4
    )

    def peep(gate: int, cell: Tensor) -> Tensor | None:
        columns = {0: range(gate * hidden, (gate + 1) * hidden)}
        return direction.peepholes and build.binary("mul", cell, build.slice(direction.peepholes, columns))

    kept = build.binary("mul", _gate(node, f, forget, peep(2, c)), c)
    c = build.binary("add", kept, build.binary("mul", _gate(node, f, entry, peep(0, c)), _gate(node, g, candidate)))
    return [build.binary("mul", _gate(node, f, output, peep(1, c)), squash(c)), c]
