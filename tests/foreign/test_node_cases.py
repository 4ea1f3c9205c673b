"""A seeded sample of ONNX's node tests. `node_cases.py` runs them all."""

import collections
import random

from tests.foreign import node_cases


def test_a_sample_passes_mostly_in_native_code():
    outcomes = {case.name: node_cases.run(case) for case in random.Random(0).sample(node_cases.collect(), 60)}
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    failed = {name: found for name, found in outcomes.items() if found[0] in ("wrong", "refused")}
    assert {name: found for name, found in failed.items() if "'bfloat16', which is not supported" not in found[1]} == {}
    assert counts["native"] >= 0.75 * len(outcomes)
