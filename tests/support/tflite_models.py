"""Writes small TFLite models, and runs them in LiteRT, in TFLite Micro and in our interpreter."""

import dataclasses

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from hybrid.graph import interpreter, validation
from hybrid.importers.tflite import import_tflite

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor. It is a constant if it has `data`, and an input if it has a `sample`."""

    dtype: str = "float32"
    shape: tuple = ()
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: np.ndarray | None = None
    sample: np.ndarray | None = None
    name: str | None = None
    fields: dict = dataclasses.field(default_factory=dict)
    """More fields of the schema's tensor."""


@dataclasses.dataclass
class Op:
    kind: str
    inputs: list
    outputs: list
    options: object = None
    """From `options`, or a custom operator's bytes."""
    intermediates: tuple = ()


@dataclasses.dataclass
class Subgraph:
    ops: list
    inputs: list | None = None
    """By default, the values that have a sample."""
    outputs: list | None = None
    """By default, the last operator's."""

    def __post_init__(self):
        for op in self.ops:
            op.inputs = [x if x is None or isinstance(x, Value) else stored(x) for x in op.inputs]
        if self.inputs is None:
            self.inputs = list({x: None for op in self.ops for x in op.inputs if x and x.sample is not None})
        if self.outputs is None:
            self.outputs = self.ops[-1].outputs


def _array(values):
    if isinstance(values, np.ndarray | np.generic):
        return np.asarray(values)
    array = np.array(values)
    return array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])


def fed(values, *quantization, **more):
    array = _array(values)
    return Value(array.dtype.name, array.shape, *quantization, sample=array, **more)


def stored(values, *quantization, **more):
    array = _array(values)
    return Value(array.dtype.name, array.shape, *quantization, data=array, **more)


def variable(shape, dtype="float32", *quantization):
    return Value(dtype, shape, *quantization, fields={"isVariable": True})


def options(name, **fields):
    record = getattr(schema, f"{name}OptionsT")()
    assert fields.keys() <= vars(record).keys()
    vars(record).update(fields)
    return record


def single(kind, inputs, result=None, options=None):
    """A model of one operator. `result` is a value, a type's name or a list of those, and by default float32."""
    results = result if isinstance(result, list) else [result or "float32"]
    return [Subgraph([Op(kind, inputs, [r if isinstance(r, Value) else Value(r) for r in results], options)])]


def samples(subgraphs):
    return [value.sample for value in subgraphs[0].inputs]


def _record(kind, **fields):
    record = kind()
    vars(record).update(fields)
    return record


def write(subgraphs):
    model = _record(schema.ModelT, version=3, buffers=[schema.BufferT()], operatorCodes=[], subgraphs=[])
    for subgraph in subgraphs:
        listed = [*subgraph.inputs, *(x for op in subgraph.ops for x in (*op.inputs, *op.outputs, *op.intermediates))]
        values = list(dict.fromkeys(value for value in (*listed, *subgraph.outputs) if value))
        numbers = {None: -1, **{value: number for number, value in enumerate(values)}}
        tensors = [_tensor(model, value, f"t{numbers[value]}") for value in values]
        operators = [_operator(model, op, numbers) for op in subgraph.ops]
        inputs, outputs = ([numbers[value] for value in ends] for ends in (subgraph.inputs, subgraph.outputs))
        model.subgraphs.append(
            _record(schema.SubGraphT, tensors=tensors, operators=operators, inputs=inputs, outputs=outputs)
        )
    return pack(model)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _tensor(model, value, default_name):
    name = default_name if value.name is None else value.name
    kind = getattr(schema.TensorType, value.dtype.upper())
    tensor = _record(schema.TensorT, name=name, shape=list(value.shape), type=kind, **value.fields)
    if value.scale is not None:
        scales = np.ravel(value.scale).astype(np.float32)
        zero_points = np.broadcast_to(value.zero_point, scales.shape).astype(np.int64)
        tensor.quantization = _record(
            schema.QuantizationParametersT, scale=scales, zeroPoint=zero_points, quantizedDimension=value.axis
        )
    if value.data is not None:
        tensor.buffer = len(model.buffers)
        model.buffers.append(_record(schema.BufferT, data=np.frombuffer(value.data.tobytes(), np.uint8)))
    return tensor


def _operator(model, op, numbers):
    number = getattr(schema.BuiltinOperator, op.kind, schema.BuiltinOperator.CUSTOM)
    code = _record(schema.OperatorCodeT, builtinCode=number, deprecatedBuiltinCode=min(number, 127))
    code.version = 2 if op.kind == "BROADCAST_TO" else 1  # LiteRT has dropped its first version
    operator = _record(schema.OperatorT, opcodeIndex=len(model.operatorCodes))
    model.operatorCodes.append(code)
    operator.inputs, operator.outputs = [numbers[x] for x in op.inputs], [numbers[y] for y in op.outputs]
    operator.intermediates = [numbers[value] for value in op.intermediates]
    name = type(op.options).__name__.removesuffix("T")
    if number == schema.BuiltinOperator.CUSTOM:
        code.customCode, operator.customOptions = op.kind, list(op.options or b"")
    elif hasattr(schema.BuiltinOptions, name):
        operator.builtinOptions, operator.builtinOptionsType = op.options, getattr(schema.BuiltinOptions, name)
    elif op.options:
        operator.builtinOptions2, operator.builtinOptions2Type = op.options, getattr(schema.BuiltinOptions2, name)
    return operator


def litert(content, resolver=OpResolverType.BUILTIN_REF):
    """LiteRT's reference kernels, as a function that keeps the model's state from call to call."""
    engine = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    engine.allocate_tensors()

    def run(inputs):
        for port, array in zip(engine.get_input_details(), inputs, strict=True):
            engine.set_tensor(port["index"], array)
        engine.invoke()
        return [engine.get_tensor(port["index"]) for port in engine.get_output_details()]

    return run


def micro(content):
    """TFLite Micro, likewise. It trusts the shapes that the file declares."""
    from tflite_micro.python.tflite_micro import runtime

    engine = runtime.Interpreter.from_bytes(content, arena_size=8 << 20)
    count = schema.Model.GetRootAs(content).Subgraphs(0).OutputsLength()

    def run(inputs):
        for index, array in enumerate(inputs):
            engine.set_input(array, index)
        engine.invoke()
        return [engine.get_output(index) for index in range(count)]

    return run


def with_shapes(subgraphs):
    """The model, with the shapes that LiteRT finds for its outputs."""
    for value, array in zip(subgraphs[0].outputs, litert(write(subgraphs))(samples(subgraphs)), strict=True):
        value.shape = array.shape
    return subgraphs


def streaming(graph, run):
    """`run(inputs and state)` as a function that keeps the graph's state from call to call."""
    state = [entry.initial for entry in graph.state]

    def step(inputs):
        results = run([*inputs, *state])
        visible = len(results) - len(state)
        state[:] = results[visible:]
        return results[:visible]

    return step


def interpreted(content, shapes=None):
    graph = import_tflite(content, shapes)
    validation.check(graph)
    return streaming(graph, lambda inputs: interpreter.run(graph, inputs))


def assert_close(found, expected, tolerance=1e-5):
    """Floats agree to `tolerance` of the largest expected magnitude or of 1; anything else is equal."""
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(initial=1))
        else:
            np.testing.assert_array_equal(ours, theirs)
