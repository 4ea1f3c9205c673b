"""A build's plans in the form that `plans` runs. This is ordinary Python."""

import array
from collections.abc import Mapping, Sequence

from tvm_ext.codegen.core.plans import REFERENCE, CallHeader, PlanHeader
from tvm_ext.plan import Plan
from tvm_ext.sizes import ALIGNMENT, round_up


def number_kernels(plans: Sequence[Plan]) -> dict[str, int]:
    symbols = dict.fromkeys(call.symbol for plan in plans for call in plan.calls if call.symbol)
    return {symbol: number for number, symbol in enumerate(symbols)}


def plan_table(plan: Plan, kernels: Mapping[str, int], inputs: int, outputs: int) -> bytes:
    header = PlanHeader(
        calls=len(plan.calls),
        inputs=inputs,
        tensors=inputs + outputs,
        rounds_to_half=plan.rounds_to_half,
        scratch_bytes=round_up(plan.scratch_bytes, ALIGNMENT),
        workspace_bytes=round_up(plan.workspace_bytes, ALIGNMENT),
        operands=sum(len(call.operands) for call in plan.calls),
    )
    parts = [bytes(header)]
    for call in plan.calls:
        kernel = kernels[call.symbol] if call.symbol else REFERENCE
        places = array.array("q", [word for operand in call.operands for word in (operand.space, operand.offset_bytes)])
        parts += [bytes(CallHeader(kernel, call.items, call.parallel, len(call.operands))), places.tobytes()]
    return b"".join(parts)
