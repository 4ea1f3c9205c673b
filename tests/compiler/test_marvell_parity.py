"""The "marvell" rules against the partitioner of TVM 0.19, on random float graphs."""

import json
import os
import pathlib
import random
import subprocess

import onnx

from hybrid.compiler import compile_network
from tests.support.nets import Net
from tests.support.requirements import require

COUNT = int(os.environ.get("HYBRID_PARITY_GRAPHS", 6))
CHANNELS, SIZE = 4, 6


def random_net(seed):
    """Every value has the input's shape, so that any can feed any operator."""
    choices = random.Random(seed)
    net = Net(choices.choice([1, 1, 1, 1, 1, 2, 8, 9]), CHANNELS, SIZE, SIZE, seed=seed)
    values, made = ["x"], set()

    def maybe_relu(x):
        return net.op("Relu", x) if choices.random() < 0.5 else x

    def padded_conv(x, _):
        return net.conv(net.op("Pad", x, net.constant([0, 0, 1, 1] * 2, "int64")), pads=[0] * 4)

    def normalized_conv(x, _):
        return maybe_relu(net.op("BatchNormalization", net.conv(x), *net.generator.uniform(0.5, 1, (4, CHANNELS))))

    fresh = [
        *[lambda x, _: maybe_relu(net.conv(x, kernel=choices.choice([1, 3, 5])))] * 4,
        lambda x, _: maybe_relu(net.conv(x, group=choices.choice([2, CHANNELS]))),
        lambda x, _: net.relu6(net.conv(x)),
        lambda x, _: net.conv(x, dilations=[2, 2], pads=[2] * 4),
        padded_conv,
        normalized_conv,
    ]
    repeatable = [
        lambda x, _: maybe_relu(net.pool(x)),
        lambda x, _: net.pool(x, "AveragePool"),
        lambda x, _: net.op("Tanh", x),
        *[lambda x, y: maybe_relu(net.op("Add", x, y))] * 2,
        lambda x, y: net.op("Mul", x, y),
        lambda x, y: net.conv(net.op("Concat", x, y, axis=1), 2 * CHANNELS, CHANNELS),
        lambda x, y: net.op("Add", x, net.op("GlobalAveragePool", y)),
    ]
    while len(values) < 3 + seed % 9:
        grow, x, y = choices.choice(fresh + repeatable), choices.choice(values[-2:]), choices.choice(values)
        # We merge operators that repeat each other, and TVM does not.
        if grow in fresh or (x != y and made.isdisjoint([(grow, x), (grow, y)])):
            made.update([(grow, x), (grow, y)])
            values.append(grow(x, y))
    if choices.random() < 0.5:
        pooled = choices.random() < 0.6
        flat = net.op("Flatten", net.op("GlobalAveragePool", values[-1]) if pooled else values[-1])
        net.op("Softmax", maybe_relu(net.dense(flat, CHANNELS * (1 if pooled else SIZE**2), 3)))
    return net


def test_the_same_operators_are_offloaded_as_by_tvm(tmp_path):
    python = os.environ.get("HYBRID_TVM19_PYTHON")
    require(python, "HYBRID_TVM19_PYTHON names no Python with TVM 0.19")
    paths = [tmp_path / f"{seed}.onnx" for seed in range(COUNT)]
    for seed, path in enumerate(paths):
        onnx.save(random_net(seed).model(), path)
    script = pathlib.Path(__file__).with_name("tvm19_partitioner.py")
    answers = json.loads(subprocess.run([python, script, *paths], capture_output=True, check=True).stdout)
    differences, kinds = {}, []
    for path, layers in zip(paths, answers, strict=True):
        theirs = {node: "llvm" if name == "main" else "mrvl" for name, nodes in layers.items() for node in nodes}
        ours = {placement.node: placement for placement in compile_network(path).placements}
        assert {name for name, each in ours.items() if each.op in ("Conv", "Gemm")} <= theirs.keys()
        kinds += theirs.values()
        # We fold a pad even where TVM leaves it on the host, in NCHW. What makes its operand then joins the region too.
        pads = [
            node for node in onnx.load(path).graph.node if node.op_type == "Pad" and theirs.get(node.name) == "llvm"
        ]
        known = {name for node in pads for name in (node.name, node.input[0])}
        compared = [ours[name] for name in theirs.keys() - known if ours[name].kind != "folded"]
        if wrong := [(each.node, each.reason) for each in compared if each.kind != theirs[each.node]]:
            differences[path.stem] = wrong
    assert not differences
    assert min(kinds.count("mrvl"), kinds.count("llvm")) > COUNT
