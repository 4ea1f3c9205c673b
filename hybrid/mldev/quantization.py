"""One record of a model's inputs or outputs, between the application's types and those of an op."""

import numpy as np

from hybrid.accelerator import conversion
from hybrid.graph import Graph, interpreter
from hybrid.mldev.buffers import BuffSeg, segments
from hybrid.mldev.checks import invalid
from hybrid.mldev.layout import Layout
from hybrid.mldev.model import LoadedModel


def quantize(model: LoadedModel, dbuffer: object, qbuffer: object) -> tuple[BuffSeg, ...]:
    source = _checked(model.dequantized_inputs, dbuffer, written=False)
    target = model.inputs.allocate() if qbuffer is None else _checked(model.inputs, qbuffer, written=True)
    tensors = model.dequantized_inputs.views(_apart(source, target))
    if model.packed and model.executor is not None:
        model.executor.layers[model.layers[0].name].quantize(tensors, model.inputs.record(target))
    else:
        graph = conversion.quantize_graph(model.mrvl_layers[0].metadata.inputs, "driver") if model.packed else None
        _fill(model.inputs.views(target), tensors, graph)
    return target


def dequantize(model: LoadedModel, qbuffer: object, dbuffer: object) -> list[np.ndarray]:
    source = _checked(model.outputs, qbuffer, written=False)
    layout = model.dequantized_outputs
    target = layout.allocate() if dbuffer is None else _checked(layout, dbuffer, written=True)
    tensors = layout.views(target)
    source = _apart(source, target)
    if model.packed and model.executor is not None:
        model.executor.layers[model.layers[0].name].dequantize(model.outputs.record(source), tensors)
    else:
        graph = conversion.dequantize_graph(model.mrvl_layers[0].metadata.outputs) if model.packed else None
        _fill(tensors, model.outputs.views(source), graph)
    return tensors


def _checked(layout: Layout, buffers: object, *, written: bool) -> tuple[BuffSeg, ...]:
    given = segments(buffers)
    if cause := layout.misfit(given, written=written):
        raise invalid(cause)
    return given


def _apart(source: tuple[BuffSeg, ...], target: tuple[BuffSeg, ...]) -> tuple[BuffSeg, ...]:
    """The source, copied if it shares memory with the target: kernels cannot work in place."""
    for segment in source:
        for other in target:
            if segment._addr < other._addr + other._length and other._addr < segment._addr + segment._length:
                return tuple(BuffSeg(each.array.copy()) for each in source)
    return source


def _fill(targets: list[np.ndarray], sources: list[np.ndarray], graph: Graph | None) -> None:
    """A SPLIT model's types are equal on both sides. Closed code has no executor, so its conversion is interpreted."""
    for target, result in zip(targets, interpreter.run(graph, sources) if graph else sources, strict=True):
        target[...] = result
