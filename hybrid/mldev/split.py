"""A SPLIT op: one run of the graph executor, on the calling thread."""

import time
from collections.abc import Sequence

from hybrid.mldev import error_codes
from hybrid.mldev.faults import Faults
from hybrid.mldev.model import LoadedModel
from hybrid.mldev.op import Op
from hybrid.runtime.context import Context, Stage
from tvm_ext.native.steps import Failure


def run(model: LoadedModel, op: Op, faults: Faults) -> tuple[int, str]:
    """The op's error code, and the cause if the failure was on the host."""
    assert model.executor is not None
    if faults.armed and (errcode := _injected(model, faults)):
        return errcode, ""
    (inputs, outputs), contexts = op._places, model.executor.contexts
    start_ns, context = time.monotonic_ns(), contexts.take()
    try:
        context.set_inputs(inputs)
        result, step_ns = context.table.run_timed()
        if result and (failed := context.table.failure(result)).status & error_codes.FAILURES:
            return _failure(context, result, failed)
        for output, slot in zip(outputs, context.outputs, strict=True):
            output[...] = slot
    except Exception as error:  # A callback may raise anything, and an op has no other way to report it.
        return error_codes.DRIVER_ERROR, str(error) or type(error).__name__
    finally:
        contexts.give_back(context)
    model.runtime.add(time.monotonic_ns() - start_ns)
    _record(model, context.stages, step_ns.tolist())
    return 0, ""


def _failure(context: Context, result: int, failed: Failure) -> tuple[int, str]:
    """An MRVL layer's own code; any other failure is raised, with the executor's message."""
    if context.stages[failed.index].phase != "inference":
        context.fail(result)
    return error_codes.of_status(failed.status), ""


def _injected(model: LoadedModel, faults: Faults) -> int:
    """The graph executor waits for each job, so a stall holds up the caller."""
    names: list[str | None] = [layer.name for layer in model.mrvl_layers]
    for name in names or [None]:
        if outcome := faults.draw("run", model.info.model_id, name):
            time.sleep(outcome.delay_s)
            if outcome.errcode:
                return outcome.errcode
    return 0


def _record(model: LoadedModel, stages: Sequence[Stage], step_ns: Sequence[int]) -> None:
    """An MRVL layer is three steps. The conversions on either side of its inference count as the firmware's time."""
    inferences = [index for index, stage in enumerate(stages) if stage.phase == "inference"]
    for layer, index in zip(model.mrvl_layers, inferences, strict=True):
        layer.hardware.add(step_ns[index])
        layer.firmware.add(step_ns[index - 1] + step_ns[index + 1])
