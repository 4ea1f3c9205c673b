"""ONNX's node tests through `hybrid.compile`. `python -m tests.foreign.node_cases [PATTERN]` runs them all."""

import collections
import dataclasses
import re
import sys
import warnings

import numpy as np
import onnx
from onnx import numpy_helper

import hybrid
from hybrid.graph import ops
from hybrid.importers import foreign

RANDOM = re.compile("test_(bernoulli|random|multinomial|training_dropout(?!_zero_ratio))")
KEPT_TYPES = re.compile(r"bool|u?int(8|16|32|64)|b?float(16|32|64)")
ROUNDING = 1e-5
"""Some cases expect the very rounding error of NumPy. A miss by less than this fails, but is not called wrong."""


@dataclasses.dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    outputs: list[np.ndarray]
    rtol: float
    atol: float


def collect():
    """All but expansions, narrow types, strings, non-tensors, chance, data-dependent shapes and other domains."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    return [case for test in tests if (case := _case(test))]


def _case(test):
    graph = test.model.graph
    if "_expanded" in test.name or RANDOM.search(test.name):
        return None
    if any(node.domain or node.op_type in {*foreign.DATA_DEPENDENT, "Compress"} for node in graph.node):
        return None
    if not all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output)):
        return None
    inputs, outputs = ([_array(value) for value in values] for values in test.data_sets[0])
    if not all(KEPT_TYPES.fullmatch(array.dtype.name) for array in (*inputs, *outputs)):
        return None
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    given = {info.name: array for info, array in zip(graph.input, inputs, strict=True)}
    fixed = _shape_operands(model)
    model.graph.initializer.extend(numpy_helper.from_array(given.pop(name), name) for name in fixed if name in given)
    return Case(test.name, model, given, outputs, test.rtol, test.atol)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _shape_operands(model):
    """The operands that decide a result's shape: a loop's bounds, and those that the importer knows of."""
    names = []
    for node in model.graph.node:
        schema = onnx.defs.get_schema(node.op_type, model.opset_import[0].version)
        pairs = zip(schema.inputs, node.input, strict=False)
        names += node.input[:2] if node.op_type == "Loop" else [n for f, n in pairs if foreign.decides_shape(schema, f)]
    return dict.fromkeys(names)


def run(case):
    """An outcome and a detail. "native" and "reference" pass; "refused", "imprecise" and "wrong" do not."""
    shapes = {name: array.shape for name, array in case.inputs.items()}
    try:
        model = hybrid.compile(case.model, shapes=shapes, precision="fp32", rules="extended", threads=1)
        results = model.run(case.inputs)
    except hybrid.Error as error:
        return "refused", str(error)
    for outcome, atol in (("wrong", max(case.atol, ROUNDING)), ("imprecise", case.atol)):
        for result, expected in zip(results, case.outputs, strict=True):
            if difference := _difference(result, expected, case.rtol, atol):
                return outcome, difference
    operators = [node.op for layer in model.network.layers for node in layer.graph.nodes]
    reasons = [
        f"{op.op_type}: {op.fallback_reason}" for op in operators if isinstance(op, ops.Foreign) and op.fallback_reason
    ]
    return ("reference", reasons[0]) if reasons else ("native", "")


def _difference(result, expected, rtol, atol):
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return f"{result.dtype}{list(result.shape)} instead of {expected.dtype}{list(expected.shape)}"
    if "float" in expected.dtype.name:
        close = np.isclose(result.astype(float), expected.astype(float), rtol, atol, equal_nan=True)
    else:
        close = result == expected
    return "" if close.all() else f"{result[~close][:3]} instead of {expected[~close][:3]}"


def main(pattern=""):
    counts = collections.Counter()
    for case in collect():
        if re.search(pattern, case.name):
            outcome, detail = run(case)
            counts[outcome] += 1
            if outcome != "native":
                print(outcome, case.name, " ".join(detail.split())[:200], flush=True)
    total, passed = counts.total(), counts["native"] + counts["reference"]
    print(f"{total} cases: {dict(counts)}; {passed / total:.1%} pass, {counts['native'] / total:.1%} in native code")
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
