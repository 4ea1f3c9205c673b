"""Relax modules, against TVM's own virtual machine."""

import numpy as np
import pytest
import tvm
from tvm import relax, te
from tvm.relax import op
from tvm.relax.op import nn

import hybrid
from hybrid.graph import interpreter, ops, validation
from hybrid.importers import import_model

random = np.random.default_rng(0)
INPUTS = {"x": random.standard_normal((2, 4, 6, 6)).astype(np.float32), "i": np.array([[1, 0, 1]])}


def weights(*shape):
    return relax.const(random.standard_normal(shape).astype(np.float32))


def module_of(make, shapes=None):
    """`make(builder, x, i)` gives the results."""
    builder = relax.BlockBuilder()
    parameters = [
        relax.Var(k, relax.TensorType((shapes or {}).get(k, v.shape), v.dtype.name)) for k, v in INPUTS.items()
    ]
    with builder.function("main", parameters):
        builder.emit_func_output([builder.emit(result) for result in make(builder, *parameters)])
    return builder.get()


def by_tvm(module):
    target = tvm.target.Target({"kind": "llvm", "opt-level": 0})
    with target:
        built = tvm.compile(relax.transform.DecomposeOpsForInference()(module), target)
    results = relax.VirtualMachine(built, tvm.cpu())["main"](*map(tvm.runtime.tensor, INPUTS.values()))
    return [result.numpy() for result in results]


def assert_same(results, module):
    for i, (result, expected) in enumerate(zip(results, by_tvm(module), strict=True)):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"result {i}")


def elementwise(builder, x, i):
    y, positive, halves = weights(6), op.abs(x), op.round(x * relax.const(4.0)) / relax.const(2.0)
    whole, divisor = op.astype(x * relax.const(9.0), "int32"), relax.const(-4)
    unary = (
        op.abs,
        op.ceil,
        op.erf,
        op.exp,
        op.negative,
        op.sigmoid,
        op.square,
        op.tanh,
        nn.gelu,
        nn.gelu_tanh,
        nn.silu,
    )
    binary = (op.subtract, op.divide, op.maximum, op.minimum, op.less_equal, op.not_equal, op.mod, op.floor_mod)
    return [
        *(function(x) for function in unary),
        *(function(x, y) for function in binary),
        *(function(whole, divisor) for function in (op.divide, op.mod, op.floor_mod)),
        op.round(halves),
        op.rsqrt(positive),
        op.power(positive, y),
        op.where(op.logical_xor(op.less(x, y), op.greater(x, op.zeros_like(x))), x, op.full_like(x, relax.const(3.0))),
        op.clip(x, -0.5, np.inf),
        nn.leakyrelu(x, 0.3),
        nn.prelu(x, weights(4)),
        op.dequantize(
            op.quantize(x, relax.const(0.03), relax.const(5, "int8")), relax.const(0.03), relax.const(5, "int8")
        ),
        x + op.arange(1, 13, 2, "float32"),
    ]


def movement(builder, x, i):
    rows = op.reshape(x, (8, -1))
    return [
        op.permute_dims(x, [0, -1, 1, 2]),
        op.concat([x, builder.emit(op.split(x, [1, 3], 1))[1]], 1),
        op.stack([x, x], -1),
        op.strided_slice(x, [1, -1], [-1, 1], [-9, 99], [-2, 3]),
        op.flip(x, 2),
        op.tile(rows, [2, 1, 3]),
        op.broadcast_to(op.expand_dims(rows, 1), (8, 2, 36)),
        *(nn.pad(x, [0, 0, 0, 0, 1, 2, 3, 0], mode, 1.5) for mode in ("constant", "reflect", "replicate", "circular")),
        op.triu(x, 1),
        op.take(x, i, 2),
        op.index_tensor(x, [i, op.permute_dims(i)]),
        op.gather_elements(rows, i, 1),
        op.scatter_elements(rows, i, weights(1, 3), 0, "add"),
        op.scatter_nd(x, i, weights(1, 6)),
    ]


def reductions(builder, x, i):
    channels = [weights(4), weights(4)]
    best = builder.emit(op.topk(x, 2, 1, largest=False))
    return [
        *(function(x, [1, -1]) for function in (op.sum, op.mean, op.max, op.prod, op.variance, op.std)),
        op.min(x, keepdims=True),
        op.argmax(x),
        op.argmin(x, 1, keepdims=True),
        op.cumsum(x, 2),
        best[0],
        best[1],
        op.sort(x, descending=True),
        op.argsort(x, 1),
        nn.softmax(x, 1),
        nn.log_softmax(x),
        nn.layer_norm(x, weights(6, 6), weights(6, 6), [-2, -1]),
        nn.rms_norm(x, weights(6)),
        nn.group_norm(x, *channels, 2, 1, [2, 3]),
        nn.instance_norm(x, *channels, 1, [2, 3]),
        builder.emit(nn.batch_norm(x, weights(6), weights(6), weights(6), op.abs(weights(6)), 3, training=False))[0],
    ]


def layers(builder, x, i):
    window = {"pool_size": (3, 2), "strides": 2, "padding": (1, 1, 0, 0), "ceil_mode": True}
    return [
        nn.conv2d(x, weights(6, 2, 3, 2), (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
        nn.conv2d(x, weights(3, 3, 6, 5), data_layout="NHWC", kernel_layout="HWIO"),
        nn.conv1d(op.reshape(x, (2, 4, 36)), weights(3, 4, 5), padding=(2, 1)),
        nn.conv2d_transpose(x, weights(4, 3, 3, 3), 2, (1, 0, 1, 2), (1, 0)),
        nn.max_pool2d(x, **window),
        *(nn.avg_pool2d(x, **window, count_include_pad=count, layout="NHWC") for count in (False, True)),
        nn.adaptive_avg_pool2d(x, (3, 2)),
        nn.adaptive_avg_pool2d(x, (1, 1), "NHWC"),
        op.image.resize2d(x, (9, 4)),
        op.image.resize2d(x, (8, 9), None, "NHWC", "nearest_neighbor", "asymmetric", "floor"),
        op.image.resize2d(x, (12, 18), method="nearest_neighbor"),
        op.matmul(x, weights(6)),
        op.einsum([x, x], "abij,abkj->bik"),
        nn.attention(x, x, x, causal_mask="TopLeft"),
        nn.attention(x, x, x, weights(2, 6, 4, 4), tvm.tirx.FloatImm("float32", 0.3)),
    ]


def without_onnx_spelling(builder, x, i):
    def scaled(a, b):
        return te.compute(a.shape, lambda *at: a[at] * b[at[-1]] + at[0].astype("float32"))

    return [
        builder.emit_te(scaled, x, weights(6)),
        op.atan2(x, weights(6)),
        nn.adaptive_avg_pool2d(x, (4, 5)),
        op.cumprod(x, 1),
        op.take(x, i * relax.const(9, "int64"), 1, "wrap"),
    ]


@pytest.mark.parametrize("make", [elementwise, movement, reductions, layers])
def test_common_operators_are_portable_and_right(make):
    module = module_of(make)
    graph = import_model(module)
    validation.check(graph)
    assert [n.op.op_type for n in graph.nodes if isinstance(n.op, ops.Foreign) and "relax" in n.op.op_type] == []
    assert_same(interpreter.run(graph, list(INPUTS.values())), module)


def test_other_calls_run_as_tvms_loops_also_after_saving(tmp_path):
    module = module_of(without_onnx_spelling)
    hybrid.compile(module, precision="fp32").save(tmp_path / "model.tar")
    model = hybrid.load(tmp_path / "model.tar")
    assert_same(model.run(INPUTS), module)
    assert [row.op for row in hybrid.explain(model).rows][:3] == ["call_tir", "atan2", "nn.adaptive_avg_pool2d"]


def test_a_pixel_shuffle_which_tvm_cannot_build_interleaves_channels():
    [result] = interpreter.run(import_model(module_of(lambda _, x, i: [nn.pixel_shuffle(x, 2)])), list(INPUTS.values()))
    np.testing.assert_array_equal(result[:, 0, 1::2, 0::2], INPUTS["x"][:, 2])


def test_calls_that_tvm_cannot_build_in_their_own_types():
    def make(builder, x, i):
        half = op.astype(x, "float16")
        return [op.atan2(half, op.abs(half)), op.cumsum(op.less(i, relax.const(1, "int64")), 1)]

    angles, seen = interpreter.run(import_model(module_of(make)), list(INPUTS.values()))
    np.testing.assert_array_equal(angles, (np.sign(INPUTS["x"]) * np.pi / 4).astype(np.float16), strict=True)
    assert seen.tolist() == [[False, True, True]]


def test_open_sizes_come_from_shapes():
    size = tvm.tirx.Var("size", "int64")
    module = module_of(lambda _, x, i: [op.reshape(x, (size * 8, size)), i], {"x": (2, 4, size, size)})
    with pytest.raises(hybrid.Error, match=r"Input 'x' has open sizes, \[2, 4, size, size\]"):
        import_model(module)
    assert import_model(module, {"x": (2, 4, 6, 6)}).outputs[0].shape == (48, 6)


def test_parameters_that_the_module_carries_are_weights():
    module = module_of(lambda _, x, i: [op.take(x, i, 0)])
    module["main"] = module["main"].with_attrs({"num_input": 1, "params": [tvm.runtime.tensor(INPUTS["i"])]})
    [result] = interpreter.run(import_model(module), [INPUTS["x"]])
    np.testing.assert_array_equal(result, INPUTS["x"][INPUTS["i"]])


def test_functions_and_branches_are_inlined():
    module = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def twice(x: R.Tensor((3,), "float32")) -> R.Tensor((3,), "float32"):
        y = R.add(x, x)
        return y

    @R.function
    def main(x: R.Tensor((3,), "float32"), c: R.Tensor((), "bool")):
        y = Module.twice(x)
        if c:
            z = Module.twice(y)
        else:
            z = R.negative(y)
        return z
""")
    graph, x = import_model(module), np.arange(3, dtype=np.float32)
    assert [interpreter.run(graph, [x, np.array(c)])[0].tolist() for c in (True, False)] == [[0, 4, 8], [0, -2, -4]]


def test_every_call_whose_shape_depends_on_the_data_is_named():
    module = module_of(lambda _, x, i: [op.abs(op.nonzero(x)), op.nonzero(i)])
    with pytest.raises(hybrid.Error, match=r"(?s)2 of the .*gv: the shape .* depends on the data.*gv2: "):
        import_model(module)


def test_a_call_into_a_library_is_refused():
    module = module_of(lambda _, x, i: [relax.call_dps_packed("my.kernel", [x], x.ty)])
    with pytest.raises(hybrid.Error, match="gv: TVM cannot compile it"):
        hybrid.compile(module)


def test_batch_norm_in_training_mode_uses_the_batch():
    ones, zeros = relax.const(np.ones(4, np.float32)), relax.const(np.zeros(4, np.float32))

    def make(builder, x, i):
        results = builder.emit(nn.batch_norm(x, ones, zeros, zeros, ones, 1, momentum=0.25, training=True))
        return results[0], results[1]

    x = INPUTS["x"]
    mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    normal, moving_mean = hybrid.compile(module_of(make)).run(INPUTS)
    np.testing.assert_allclose(normal, (x - mean) / np.sqrt(variance + 1e-5), atol=1e-5)
    np.testing.assert_allclose(moving_mean, mean.ravel() / 4, atol=1e-6)
