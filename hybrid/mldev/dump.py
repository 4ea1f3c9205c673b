"""The text of a device dump."""

from collections.abc import Iterable, Iterator, Sequence

from hybrid.accelerator.ocm import Ocm
from hybrid.archive.layer_binary import Port
from hybrid.archive.records import TensorInfo
from hybrid.mldev.model import LlvmLayer, LoadedModel, MrvlLayer
from hybrid.mldev.records import LayerType

RULE = "-" * 72
_COLUMN_WIDTHS = (8, 16, 12, 18)


def dump(models: Iterable[LoadedModel], ocm: Ocm | None) -> str:
    lines: list[str] = []
    for model in models:
        lines += _model_block(model)
        for layer in model.layers:
            lines += _title("Layer", layer.position, layer.name)
            if isinstance(layer, LlvmLayer):
                lines += _llvm_block(layer, model)
            elif ocm:
                lines += _mrvl_block(layer, ocm)
    if ocm:
        lines += _ocm_block(ocm)
    return "".join(f"{line}\n" for line in lines)


def _model_block(model: LoadedModel) -> Iterator[str]:
    info = model.info
    yield from _title("Model", info.model_id, info.name)
    yield from _fields(
        model_id=info.model_id,
        name=info.name,
        type=int(info.type),
        subtype=int(info.subtype),
        model=_address(model),
        batch_size=info.min_batches,
        nb_layers=len(model.layers),
        state=model.state.name.lower(),
    )
    yield from (RULE, "")


def _mrvl_block(layer: MrvlLayer, ocm: Ocm) -> Iterator[str]:
    metadata = layer.metadata
    yield from _fields(
        index=layer.index,
        name=metadata.name,
        version=metadata.version,
        layer=_address(layer),
        batch_size=metadata.batch_size,
        state=layer.state.name.lower(),
        wb_size=f"{metadata.tile_weight_bytes if metadata.pinned else 0} bytes",
        wb_pages=layer.demand.wb_pages,
        scratch_size=f"{metadata.tile_scratch_bytes} bytes",
        scratch_pages=layer.demand.scratch_pages,
        num_tiles=layer.demand.tiles,
    )
    if place := layer.reservation:
        yield from _fields(tilemask=f"0x{place.tilemask:02x}", ocm_wb_start=f"0x{place.first_page * ocm.page_bytes:x}")
    yield from _fields(num_inputs=len(metadata.inputs), num_outputs=len(metadata.outputs))
    yield ""
    for side, ports in ("input", metadata.inputs), ("output", metadata.outputs):
        yield from _table(side, ports, quantized=True)
        yield ""
    yield from (RULE, "")


def _llvm_block(layer: LlvmLayer, model: LoadedModel) -> Iterator[str]:
    yield from _fields(
        layer_id=layer.position,
        name=layer.name,
        type=int(LayerType.LLVM),
        layer=_address(layer),
        batch_size=model.info.min_batches,
        state=model.state.name.lower(),
        num_inputs=len(layer.inputs),
        num_outputs=len(layer.outputs),
    )
    yield ""
    for side, tensors in ("input", layer.inputs), ("output", layer.outputs):
        yield from _table(side, tensors, quantized=False)
        yield from ("", RULE, "")


def _ocm_block(ocm: Ocm) -> Iterator[str]:
    yield "OCM State:"
    for number, tile in enumerate(ocm.tiles()):
        yield (
            f"tile = {number:2}, scratch_pages = {tile.scratch_pages:4}, wb_pages = {tile.wb_pages:4}, "
            f"last_wb_page = {tile.last_wb_page:4}, pagemask = 0x{tile.pagemask:0{ocm.tile_pages // 4}X}"
        )


def _title(subject: str, number: int, name: str) -> list[str]:
    return [RULE, f" {subject} Information ({subject} ID: {number}, Name: {name})", RULE]


def _fields(**values: object) -> list[str]:
    return [f"{key:>16} : {value}" for key, value in values.items()]


def _table(side: str, tensors: Sequence[Port | TensorInfo], *, quantized: bool) -> Iterator[str]:
    def row(*cells: object) -> str:
        widths = _COLUMN_WIDTHS if quantized else _COLUMN_WIDTHS[:-1]
        return "  ".join(f"{cell!s:>{width}}" for cell, width in zip(cells, widths, strict=False))

    yield from (RULE, row(side, f"{side}_name", f"{side}_type", f"model_{side}_type"), RULE)
    for number, tensor in enumerate(tensors):
        yield row(number, tensor.name, tensor.dtype, tensor.qtype) + "  "


def _address(thing: object) -> str:
    return f"0x{id(thing):016x}"
