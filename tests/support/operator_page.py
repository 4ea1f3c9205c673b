"""docs/operators.md, made from the rules. `python -m tests.support.operator_page` writes it."""

import pathlib

from hybrid.compiler import placement
from hybrid.compiler.rules import EXTENDED, MARVELL, OPERATORS, REAL_VALUES

PATH = pathlib.Path(__file__).resolve().parents[2] / "docs/operators.md"

_PAGE = """\
<!-- Made from hybrid/compiler/rules.py by `python -m tests.support.operator_page`. -->
# Operators

```python
import hybrid
import hybrid.demo

for rules in ("marvell", "extended"):
    model = hybrid.compile(hybrid.demo.MODEL, rules=rules)
    print(rules, [(row.node, row.reason) for row in hybrid.explain(model).rows if row.kind == "llvm"])
```

Every operator runs on the host. This page lists what the accelerator takes under each rule set. The names are those of
the simplified graph: [ONNX](onnx.md) and [TFLite](tflite.md) operators map to them, a batch norm or bias is part of the
convolution before it, and a [foreign operator](foreign.md) is never offloaded.

## The "marvell" rules

These are the operators and limits of Marvell's partitioner in TVM 0.19. Images are NHWC. For each operator,
{real_values}. There is no limit on kernel size, stride, dilation, padding or channel count.

| Operator | Limits | Takes a ReLU |
|---|---|---|
{marvell_rows}

In int8 a clip is part of requantize, so any clip is offloaded, fused or alone.

## The "extended" rules

These take all of the above without those limits, any fused clip, and the operators below. They describe our emulator,
not Marvell's hardware. The one limit is that {extended_limits}.

{extended_only}

## Regions

Neighbouring offloaded nodes form the largest regions that make no cycle, and each region is one MRVL layer. A node that
the tables allow still stays on the host for these reasons:

| Rules | Reason |
|---|---|
| both | {no_heavy_work} |
| both | {crosses_as_int8} |
| both | its values [do not fit fp16](compiling.md#values-beyond-fp16) |
| marvell | {foreign_concat} |

## Differences from TVM 0.19

- TVM offloads float32 graphs only. We apply the same rules to quantized and fp16 graphs.
- We simplify more before we partition, so a node that TVM keeps on the host may be folded into a convolution: a
  multiplication by a constant, or a pad of a tensor that is still NCHW. An add before such a pad then joins the
  region too. A mean over height and width counts as a global average pool.
  The adds within a spelled-out activation or norm go where that activation or norm goes.
- An open batch axis becomes 1, so it does not keep a convolution on the host.
- TVM offloads a convolution or dense layer whose weights are computed, which its code generator cannot handle. We
  do not.
"""


def page():
    def row(rule):
        limits = "; ".join(limit.text for limit in rule.limits if limit is not REAL_VALUES)
        return f"| {_listed(rule.operators)} | {limits} | {'yes' if rule.fuses_relu else ''} |"

    return _PAGE.format(
        real_values=REAL_VALUES.text,
        marvell_rows="\n".join(map(row, MARVELL.rules)),
        extended_limits=" and ".join(limit.text for rule in EXTENDED.rules for limit in rule.limits),
        extended_only=_listed(sorted(set(OPERATORS) - set(MARVELL.by_operator))),
        no_heavy_work=placement.NO_HEAVY_WORK,
        crosses_as_int8=placement.CROSSES_AS_INT8,
        foreign_concat=placement.FOREIGN_CONCAT.format("that concat"),
    )


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PATH.write_text(page())
