"""The checks that an op must pass to enter a queue. Native code relies on them."""

from collections.abc import Mapping

from hybrid.mldev.checks import INTEGERS, invalid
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
        or _overlap(op, model, records)
    )
    if op.cause:
        return None
    op._checked_for, op._checked_batches, op._records = model.token, batches, records
    if records and model.packed:
        strides = model.inputs.record_bytes, model.outputs.record_bytes
        op._places = op._input[0]._addr, op._output[0]._addr, *strides, records
    elif records:
        op._places = model.inputs.views(op._input), model.outputs.views(op._output)
    return model


def record_count(model: LoadedModel, nb_batches: object) -> int:
    """0 if the model does not take that many batches."""
    info = model.info
    if not isinstance(nb_batches, INTEGERS) or not info.min_batches <= nb_batches <= info.max_batches:
        return 0
    records, rest = divmod(int(nb_batches), info.min_batches)
    return 0 if rest else records


def _overlap(op: Op, model: LoadedModel, records: int) -> str:
    """Kernels cannot work in place. Segments may be longer than their data, so only the data counts."""
    sizes, first_output = model.inputs.segment_bytes + model.outputs.segment_bytes, len(op._input)
    spans: list[tuple[int, int]] = []
    for position, segment in enumerate(op._input + op._output):
        start = segment._addr
        end = start + sizes[position] * records
        for other_start, other_end in spans if position >= first_output else ():
            if other_start < end and start < other_end and start < end and other_start < other_end:
                return "An output segment overlaps another segment."
        spans.append((start, end))
    return ""
