"""Damaged models are refused or import to a valid graph. `pytest --fuzz 100000` makes this a campaign."""

import numpy as np
import onnx

import hybrid
from hybrid.compiler.simplify import simplify
from hybrid.graph import validation
from hybrid.importers import import_model
from tests.onnx_importer.test_operators import CASES
from tests.support.mutations import mutate_bytes
from tests.support.onnx_models import model_of, normal

ODD_NUMBERS = [0, 1, -1, 2, 3, -2, 4, 5, 7, 64, 2**16, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]
ODD_FLOATS = [0.0, -1.0, 0.5, 1e-40, 1e9, 3e38, np.inf, -np.inf, np.nan]
OP_TYPES = sorted(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)


def samples():
    image = {"x": (1, 2, 6, 6)}
    scales = {"s": 0.1, "z": np.int8(1), "q": np.ones((2, 2, 3, 3), np.int8), "each": [0.1, 0.2], "b": normal(2)}
    yield from (model_of(body, inputs, **options) for body, inputs, options in CASES.values())
    for body in (
        "a = Conv<pads=[1, 1, 1, 1], strides=[1, 2], group=1>(x, w, b) "
        "n = BatchNormalization(a, b, b, b, each) y = Relu(n)",
        "y = ConvTranspose<strides=[2, 2], output_padding=[1, 0], dilations=[1, 1]>(x, w)",
        "a = MaxPool<kernel_shape=[2, 3], ceil_mode=1, strides=[2, 2]>(x) f = Flatten<axis=1>(a) y = Softmax(f)",
        "y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1>(x)",
        "a = QuantizeLinear(x, s, z) d = DequantizeLinear(a, s, z) k = DequantizeLinear<axis=0>(q, each) "
        "c = Conv(d, k, b) y = QuantizeLinear(c, s, z)",
        "a = QuantizeLinear(x, s, z) c = QLinearConv(a, s, z, q, s, z, s, z) "
        "y = com.microsoft.QLinearAdd(c, s, z, c, s, z, s, z)",
        "a, k, o = DynamicQuantizeLinear(x) c = ConvInteger(a, q, o, z) f = Cast<to=1>(c) m = Mul(k, s) y = Mul(f, m)",
    ):
        yield model_of(body, image, w=normal(2, 2, 3, 3), **scales)
    branches = "then_branch = a () => (t) { t = Relu(x) }, else_branch = b () => (e) { e = Neg(x) }"
    yield model_of(f"m = ReduceMax<keepdims=0>(x) c = Less(m, s) y = If<{branches}>(c)", image, s=0.5)
    step = "step (int64 i, bool go, float[1, 2, 6, 6] v) => (on, w) { on = Identity(go) w = Tanh(v) }"
    yield model_of(f"y = Loop<body = {step}>(n, t, x)", image, n=3, t=True)
    yield model_of("s = SplitToSequence<axis=1>(x) y = SequenceAt(s, i)", image, i=1)
    for op_type, width in (("LSTM", 8), ("GRU", 6)):
        weights = {"w": normal(1, width, 3), "r": normal(1, width, 2)}
        yield model_of(f"y, h = {op_type}<hidden_size=2>(x, w, r)", {"x": (3, 1, 3)}, **weights)


def change(values, choices, random):
    """Replaces, drops or adds one element of a repeated field."""
    action = random.random()
    if values and action < 0.7:
        values[random.randrange(len(values))] = random.choice(choices)
    elif values and action < 0.85:
        del values[random.randrange(len(values))]
    else:
        values.append(random.choice(choices))


def change_constant(tensor, random):
    array = onnx.numpy_helper.to_array(tensor).copy()
    if array.size and random.random() < 0.6:
        with np.errstate(all="ignore"):
            odd = np.array(random.choice(ODD_FLOATS if array.dtype.kind == "f" else ODD_NUMBERS)).astype(array.dtype)
        array.flat[random.randrange(array.size)] = odd
    elif random.random() < 0.7:
        array = np.resize(array, [random.choice([0, 1, 1, 2, 3, *array.shape]) for _ in range(random.randint(0, 5))])
    else:
        with np.errstate(all="ignore"):
            array = array.astype(random.choice(["float16", "float64", "int8", "uint8", "int32", "int64", "bool"]))
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def mutate_model(raw, random):
    """Most damaged bytes are no protobuf at all, so most changes are made to the parsed model."""
    if random.random() < 0.25:
        return mutate_bytes(raw, random)
    model = onnx.load_model_from_string(raw)
    graph = model.graph
    for _ in range(random.randint(1, 3)):
        node, kind = random.choice(graph.node), random.choice(graph.input).type.tensor_type
        names = ["", "x", *(t.name for t in graph.initializer), *(name for n in graph.node for name in n.output)]
        match random.randrange(10):
            case 0:
                change(random.choice([node.input, node.input, node.output]), names, random)
            case 1:
                node.op_type = random.choice(OP_TYPES)
            case 2:
                model.opset_import[0].version = random.randint(0, 31)
            case 3:
                sizes = [dim.dim_value for dim in kind.shape.dim]
                change(sizes, ODD_NUMBERS, random)
                kind.shape.CopyFrom(onnx.helper.make_tensor_type_proto(1, sizes).tensor_type.shape)
            case 4:
                kind.elem_type = random.randrange(28)
            case 5 | 6 | 7 if node.attribute:
                attribute = random.choice(node.attribute)
                if attribute.type == attribute.INT:
                    attribute.i = random.choice(ODD_NUMBERS)
                elif attribute.type == attribute.FLOAT:
                    attribute.f = random.choice(ODD_FLOATS)
                else:
                    change(attribute.ints, ODD_NUMBERS, random)
            case _ if graph.initializer:
                change_constant(random.choice(graph.initializer), random)
    return model.SerializeToString()


def import_and_simplify(raw):
    graph = import_model(raw)
    validation.check(graph)
    simplified = simplify(graph)
    try:
        validation.check(simplified)
    except hybrid.Error as error:
        raise AssertionError("simplifying spoiled a valid graph") from error


def test_damaged_models_are_refused_or_imported(fuzz):
    fuzz(import_and_simplify, [model.SerializeToString() for model in samples()], mutate=mutate_model)
