"""Small TFLite models with state or with subgraphs, by name."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.tflite_float_cases import normal
from tests.support.tflite_models import RELU, TANH, Op, Subgraph, Value, fed, options, single, variable

BATCH, STEPS, DEPTH, WIDTH = 2, 4, 3, 5


def _lstm_parameters(*, coupled=False, peepholes=False, projected=False):
    """The 17 operands that follow an LSTM's input."""
    shown = 4 if projected else WIDTH
    groups = [
        [normal(WIDTH, DEPTH) for _ in range(4)],
        [normal(WIDTH, shown) for _ in range(4)],
        [normal(WIDTH) if peepholes else None for _ in range(3)],
        [normal(WIDTH) for _ in range(4)],
    ]
    gates = [operand for group in groups for operand in (None if coupled else group[0], *group[1:])]
    return [*gates, *([normal(shown, WIDTH), normal(shown)] if projected else [None, None])]


def _lstm(shape, *, normalized=False, form=None, **fields):
    form = form or {}
    state = [variable((BATCH, 4 if form.get("projected") else WIDTH)), variable((BATCH, WIDTH))]
    operands = [fed(normal(*shape)), *_lstm_parameters(**form), *state]
    operands += [normal(WIDTH) if normalized else None for _ in range(4)]
    kind, name = ("LSTM", "LSTM") if len(shape) == 2 else ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    return single(kind, operands, options=options(name, **{"fusedActivationFunction": TANH, **fields}))


def _bidirectional_lstm():
    """With the batch first and merged outputs, LiteRT's results vary from run to run, so time comes first."""
    state = [variable((BATCH, WIDTH)) for _ in range(4)]
    operands = [fed(normal(STEPS, BATCH, DEPTH)), *_lstm_parameters(), *_lstm_parameters(), *state, *[None] * 9]
    settings = options("BidirectionalSequenceLSTM", fusedActivationFunction=TANH, mergeOutputs=True, timeMajor=True)
    return single("BIDIRECTIONAL_SEQUENCE_LSTM", operands, options=settings)


def _rnn_operands():
    return [normal(WIDTH, DEPTH), normal(WIDTH, WIDTH), normal(WIDTH), variable((BATCH, WIDTH))]


def _ring_buffer():
    """A streaming layer: it sums its last three inputs, which a resource variable holds."""

    def handle():
        return Op("VAR_HANDLE", [], [Value("resource")], options("VarHandle", container="", sharedName="ring"))

    ring, first = handle(), handle()
    old, joined, new = Value(shape=(2, 3)), Value(), Value()
    main = [
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        ring,
        Op("READ_VARIABLE", ring.outputs, [old]),
        Op("CONCATENATION", [old, fed(normal(1, 3))], [joined], options("Concatenation")),
        Op("SLICE", [joined, [1, 0], [2, 3]], [new]),
        Op("ASSIGN_VARIABLE", [*ring.outputs, new], []),
        Op("SUM", [joined, 0], [Value()], options("Reducer")),
    ]
    return [Subgraph(main), Subgraph([first, Op("ASSIGN_VARIABLE", [*first.outputs, normal(2, 3)], [])])]


def loop(start, rounds=3):
    """Adds the rows of a sequence one by one, as Keras spells a recurrent layer."""

    def carried():
        return [Value("int32"), Value(shape=(2,)), Value(shape=(3, 2))]

    (count, *rest), (time, total, rows), results = carried(), carried(), carried()
    following, row, new_total = Value("int32"), Value(shape=(2,)), Value(shape=(2,))
    body = [
        Op("GATHER", [rows, time], [row], options("Gather")),
        Op("ADD", [total, row], [new_total], options("Add")),
        Op("ADD", [time, 1], [following], options("Add")),
    ]
    main = Op(
        "WHILE",
        [start, normal(2), fed(normal(3, 2))],
        results,
        options("While", condSubgraphIndex=1, bodySubgraphIndex=2),
    )
    return [
        Subgraph([main], outputs=results[1:2]),
        Subgraph([Op("LESS", [count, rounds], [Value("bool")])], [count, *rest]),
        Subgraph(body, [time, total, rows], [following, new_total, rows]),
    ]


def _function(kind):
    x = Value(shape=(3,))
    return Subgraph([Op(kind, [x], [Value(shape=(3,))])], [x])


def _branch(condition):
    settings = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return [*single("IF", [condition, fed(normal(3))], Value(shape=(3,)), settings), _function("EXP"), _function("NEG")]


def _composite():
    settings = schema.StableHLOCompositeOptionsT()
    settings.name, settings.decompositionSubgraphIndex, settings.compositeAttributes = "layer", 1, np.zeros(3, np.uint8)
    return [*single("STABLEHLO_COMPOSITE", [fed(normal(3))], Value(shape=(3,)), settings), _function("TANH")]


_SEQUENCE = (BATCH, STEPS, DEPTH)
# fmt: off
CASES = {
    "LSTM": _lstm(_SEQUENCE),
    "LSTM with time first": _lstm((STEPS, BATCH, DEPTH), timeMajor=True),
    "LSTM with a clipped cell": _lstm(_SEQUENCE, cellClip=0.5),
    "LSTM with ReLU": _lstm(_SEQUENCE, fusedActivationFunction=RELU),
    "LSTM with coupled gates and peepholes": _lstm(_SEQUENCE, form={"coupled": True, "peepholes": True}),
    "LSTM with a projection and norms": _lstm(_SEQUENCE, form={"projected": True}, normalized=True, projClip=0.7),
    "LSTM of one step": _lstm((BATCH, DEPTH)),
    "bidirectional LSTM": _bidirectional_lstm(),
    "RNN": single("RNN", [fed(normal(BATCH, DEPTH)), *_rnn_operands()],
                  options=options("RNN", fusedActivationFunction=RELU)),
    "RNN over a sequence": single("UNIDIRECTIONAL_SEQUENCE_RNN", [fed(normal(*_SEQUENCE)), *_rnn_operands()],
                                  options=options("SequenceRNN", fusedActivationFunction=TANH)),
    "bidirectional RNN": single(
        "BIDIRECTIONAL_SEQUENCE_RNN", [fed(normal(*_SEQUENCE)), *_rnn_operands(), *_rnn_operands(), None, None, None],
        ["float32"] * 2, options("BidirectionalSequenceRNN", fusedActivationFunction=TANH)),
    "SVDF": single("SVDF", [fed(normal(2, DEPTH)), normal(6, DEPTH), normal(6, 4), normal(3), variable((2, 24))],
                   options=options("SVDF", rank=2, fusedActivationFunction=RELU)),
    "resource variable": _ring_buffer(),
    "WHILE": loop(0),
    "IF on a constant": _branch([False]),
    "IF on data": _branch(fed([True])),
    "composite": _composite(),
}
# fmt: on
