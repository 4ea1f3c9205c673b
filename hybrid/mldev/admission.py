"""The checks that an op must pass to enter a queue. Native code relies on them."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybrid.mldev.buffers import BuffSeg
from hybrid.mldev.checks import invalid
from hybrid.mldev.model import LoadedModel
from hybrid.mldev.op import Op


def admit(op: Op, models: Mapping[int, LoadedModel]) -> LoadedModel | None:
    """The op's model, or None after setting the op's `cause`. An op is checked again only once it has changed."""
    try:
        model = models[op.model_id]
        if op._checked_for is model.token and op._checked_batches is op.nb_batches:
            return model
    except (KeyError, TypeError):
        op.cause = f"No model with the id {op.model_id!r} is loaded."
        return None
    except AttributeError:
        raise invalid(f"A burst is a list of Op, but holds {type(op).__name__}.") from None
    batches = op.nb_batches
    records = record_count(model, batches)
    op.cause = (
        model.inputs.misfit(op._input, records, written=False, alignment=model.alignment)
        or model.outputs.misfit(op._output, records, written=True, alignment=model.alignment)
        or _overlap(op._input, model.inputs.segment_bytes, op._output, model.outputs.segment_bytes, records)
    )
    if op.cause:
        return None
    op._checked_for, op._checked_batches, op._records = model.token, batches, records
    op._addresses = _addresses(op, model, records)
    return model


def _addresses(op: Op, model: LoadedModel, records: int) -> tuple[int, ...]:
    """What the job of a PACKED op needs to find its records."""
    if not (model.packed and records):
        return ()
    return op._input[0]._addr, op._output[0]._addr, model.inputs.record_bytes, model.outputs.record_bytes, records


def record_count(model: LoadedModel, nb_batches: object) -> int:
    """0 if the model does not take that many batches."""
    info = model.info
    if not isinstance(nb_batches, (int, np.integer)) or not info.min_batches <= nb_batches <= info.max_batches:
        return 0
    records, rest = divmod(int(nb_batches), info.min_batches)
    return 0 if rest else records


def _overlap(
    inputs: Sequence[BuffSeg],
    input_bytes: Sequence[int],
    outputs: Sequence[BuffSeg],
    output_bytes: Sequence[int],
    records: int,
) -> str:
    """Kernels cannot work in place. Segments may be longer than their data, so only the data counts."""
    spans = [(segment._addr, size * records) for segment, size in zip(inputs, input_bytes, strict=True)]
    for segment, size in zip(outputs, output_bytes, strict=True):
        start, size = segment._addr, size * records
        for other, other_size in spans:
            if other < start + size and start < other + other_size and size and other_size:
                return "An output segment overlaps another segment."
        spans.append((start, size))
    return ""
