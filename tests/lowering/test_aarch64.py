"""Code for AArch64, under QEMU."""

import io

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from hybrid.compiler import compile_network
from hybrid.compiler.layers import joined
from hybrid.graph import ops
from hybrid.lowering.build import lower
from tests.support import differential
from tests.support.emulation import EmulatedBuild
from tests.support.lowered import conv, graph_of, image, random_inputs
from tests.support.random_graphs import random_graph
from tvm_ext import cpus

NEON, BASELINE = (cpu for cpu in cpus.CPUS if cpu.machine == "aarch64")
SDOT, SDOT_MASK = 0x4E809400, 0xFFE0FC00


@pytest.mark.parametrize("cpu", [NEON, BASELINE], ids=lambda cpu: cpu.name)
def test_random_graphs_agree_with_the_interpreter(cpu):
    cases = [random_graph(seed, nodes=2) for seed in range(21)]
    cases = [case for case in cases if not any(isinstance(node.op, ops.Foreign) for node in case[0].nodes)]
    large = [graph_of(conv(image((1, 12, 14, 96), dtype), 96)) for dtype in ("int8", "float16")]
    cases += [(graph, random_inputs(graph)) for graph in large]
    graphs = [differential.observable(graph) for graph, _ in cases]
    emulated = EmulatedBuild(lower(graphs, cpu), graphs, cpu)
    for index, (graph, (_, inputs)) in enumerate(zip(graphs, cases, strict=True)):
        assert differential.judge(graph, inputs, emulated.run(index, inputs)) is None, index


@pytest.mark.parametrize(("cpu", "uses_sdot"), [(NEON, True), (BASELINE, False)], ids=["neon", "generic"])
def test_only_neon_uses_the_dot_product(cpu, uses_sdot):
    build = lower([graph_of(conv(image((1, 4, 4, 16), "int8"), 16, (1, 1)))], cpu)
    code = np.frombuffer(ELFFile(io.BytesIO(build.objects[0])).get_section_by_name(".text").data(), "<u4")
    assert ((code & SDOT_MASK) == SDOT).any() == uses_sdot


@pytest.mark.parametrize(
    "name", ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "str_ww_ref_model", "vww_96_int8"]
)
def test_the_tiny_models_equal_tflite_micro(name, shared):
    graph = joined(compile_network(shared / "models" / f"{name}.tflite"))
    emulated, vectors = (
        EmulatedBuild(lower([graph], NEON), [graph], NEON),
        np.load(shared / "vectors/mlperf_tiny_int8.npz"),
    )
    for x, expected in list(zip(vectors[f"{name}/input"], vectors[f"{name}/output"], strict=True))[:8]:
        np.testing.assert_array_equal(emulated.run(0, [x])[0], expected)
