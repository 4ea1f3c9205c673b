"""Archives pass both ways between us and real TVM 0.19. HYBRID_TVM19_ALL=1 adds more models and random graphs."""

import os
import random

import numpy as np
import pytest

import hybrid
from benchmarks.tvm19 import tvm19
from hybrid import demo
from tests.support.archives import members_of, tar_of
from tests.support.emulation import require_qemu
from tests.support.nets import relative_error
from tests.support.requirements import require

ALL = bool(os.environ.get("HYBRID_TVM19_ALL"))
MORE_MODELS = [
    *(
        "hand_landmark_lite.tflite",
        "ad01_int8.tflite",
        "kws_ref_model.tflite",
        "pretrainedResnet.tflite",
        "pretrainedResnet_quant.tflite",
    ),
    *("str_ww_ref_model.tflite", "vww_96_float.tflite", "vww_96_int8.tflite", "mobilenet_v1_0.25_128_quant.tflite"),
]
MODELS = ["ad01_fp32.tflite", *(MORE_MODELS if ALL else ())]
SHAPE = (1, 4, 9, 9)
OPERATORS = [
    "nn.conv2d({x}, %w, padding=[1, 1, 1, 1], channels=4, kernel_size=[3, 3])",
    "nn.max_pool2d({x}, pool_size=[3, 3], padding=[1, 1, 1, 1])",
    "nn.softmax({x}, axis=1)",
    "tanh({x})",
    "add({x}, {y})",
    "multiply({x}, mean({y}, axis=[2, 3], keepdims=True))",
    "where(greater({x}, {y}), {x}, negative({y}))",
    "transpose({x}, axes=[0, 1, 3, 2])",
    "reshape(nn.dense(reshape({x}, newshape=[36, 9]), %d, units=9), newshape=[1, 4, 9, 9])",
    'cast(cast({x}, dtype="float16"), dtype="float32")',
    "sort({x}, axis=2, is_ascend=False)",
    "erf({x})",
]


@pytest.fixture(scope="module")
def tvm():
    require(os.environ.get("HYBRID_TVM19_PYTHON"), "HYBRID_TVM19_PYTHON names no Python with TVM 0.19")
    with tvm19(threads=2) as peer:
        yield peer


def random_inputs(model, seed=0):
    """Few distinct values, so that sorting meets ties."""
    generator = np.random.default_rng(seed)
    whole = {each.name: generator.integers(-100, 100, each.shape) // 8 * 8 for each in model.inputs}
    return {
        each.name: (whole[each.name] / 64 if np.dtype(each.dtype).kind == "f" else whole[each.name]).astype(each.dtype)
        for each in model.inputs
    }


def assert_same_bits(tvm, source, folder, **options):
    archive = folder / "built.tar"
    tvm.build(source, archive, **options)
    for threads in (1, 2):
        model = hybrid.load(archive, threads=threads)
        for seed in range(6):  # a kernel moves to the pool after a few calls
            inputs = random_inputs(model, seed)
            for ours, theirs in zip(model.run(inputs), tvm.run(archive, inputs), strict=True):
                assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


def relay_file(folder, parameters, lines, outputs):
    declared = ", ".join(f"%{name}: Tensor[{shape}, {dtype}]" for name, (shape, dtype) in parameters.items())
    body = "".join(f"%{index} = {line};\n" for index, line in enumerate(lines))
    (folder / "graph.relay").write_text(
        f'#[version = "0.0.5"]\ndef @main({declared}) {{\n{body}({", ".join(outputs)},)\n}}'
    )
    return folder / "graph.relay"


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_tvm_built_gives_its_bits(tvm, shared, tmp_path, name):
    assert_same_bits(tvm, shared / "models" / name, tmp_path)


@pytest.mark.parametrize("seed", range(30 if ALL else 2))
def test_a_random_graph_that_tvm_built_gives_its_bits(tvm, tmp_path, seed):
    choices, values, lines = random.Random(seed), ["%a", "%b"], []
    for index in range(8):
        lines.append(choices.choice(OPERATORS).format(x=values[-1], y=choices.choice(values)))
        values.append(f"%{index}")
    generator = np.random.default_rng(seed)
    constants = {"w": generator.normal(size=(4, 4, 3, 3)).astype("f"), "d": generator.normal(size=(9, 9)).astype("f")}
    parameters = {name: (SHAPE, "float32") for name in "ab"} | {k: (v.shape, "float32") for k, v in constants.items()}
    source = relay_file(tmp_path, parameters, lines, [values[-1], *choices.sample(values, 2)])
    target = choices.choice(["llvm", "llvm -mcpu=x86-64-v2"])
    assert_same_bits(tvm, source, tmp_path, target=target, constants=constants)


@pytest.mark.parametrize("dtype", ["float32", "int64", *(["float64", "int32", "float16"] if ALL else ())])
def test_sorting_gives_the_bits_of_tvm(tvm, tmp_path, dtype):
    lines = [
        "sort(%x, axis=0, is_ascend=True)",
        'argsort(%x, axis=1, is_ascend=False, dtype="int64")',
        'argsort(%x, axis=-1, is_ascend=True, dtype="float32")',
        'topk(%x, k=5, axis=1, ret_type="both", is_ascend=False, dtype="int32")',
        'topk(%x, k=0, axis=2, ret_type="values", is_ascend=True, dtype="int32")',
        'topk(%x, k=1, axis=1, ret_type="indices", is_ascend=True, dtype="float64")',
    ]
    outputs = ["%0", "%1", "%2", "%3.0", "%3.1", "%4", "%5"]
    assert_same_bits(tvm, relay_file(tmp_path, {"x": ((3, 37, 5), dtype)}, lines, outputs), tmp_path)


def assert_runs_alike(source, folder, run_elsewhere, cpu=None):
    model = hybrid.compile(source, target="llvm")
    model.save(folder / "saved.tar", cpu=cpu)
    inputs = random_inputs(model)
    for ours, theirs in zip(model.run(inputs), run_elsewhere(folder / "saved.tar", inputs), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert relative_error(ours, theirs) < 1e-4 if ours.dtype.kind == "f" else np.array_equal(ours, theirs)


@pytest.mark.parametrize("name", dict.fromkeys([*MODELS, "kws_ref_model.tflite", "mnist.onnx"]))
def test_what_we_save_runs_in_tvm(tvm, shared, tmp_path, name):
    assert_runs_alike(shared / "models" / name, tmp_path, tvm.run)


def test_the_bundled_model_runs_in_tvm(tvm, tmp_path):
    assert_runs_alike(demo.MODEL, tmp_path, tvm.run)


def test_what_we_save_for_neon_runs_under_qemu(tmp_path):
    def run_its_library(archive, inputs):
        legacy = tar_of({name: data for name, data in members_of(archive).items() if name.startswith("mod.")})
        assert hybrid.inspect(legacy).machine == "aarch64"
        return hybrid.load(legacy).run(inputs)

    require_qemu()
    assert_runs_alike(demo.MODEL, tmp_path, run_its_library, cpu="neon")
