"""From a model as its user has it to a `Graph`. Each format's reader is imported when it is first needed."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid.graph import Graph
from tvm_ext.errors import Error

Shapes = Mapping[str, Sequence[int]]


def import_model(source: Any, shapes: Shapes | None = None) -> Graph:
    """The graph of an ONNX or TFLite file (a path or bytes), an `onnx.ModelProto` or a Relax `IRModule`.

    `shapes` gives the inputs' open sizes. A file's format is told by its content, not by its name.
    """
    shapes = shapes or {}
    if isinstance(source, str | os.PathLike):
        return _import_file(_read(pathlib.Path(source)), shapes, pathlib.Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _import_file(bytes(source), shapes, None)
    kinds = {kind.__name__ for kind in type(source).__mro__}
    if "ModelProto" in kinds:
        from hybrid.importers.onnx import import_onnx

        return import_onnx(source, shapes)
    if "IRModule" in kinds:
        from hybrid.importers.relax import import_relax

        return import_relax(source, shapes)
    raise Error(f"A model must be a path, bytes, an onnx.ModelProto or a Relax IRModule, got {type(source).__name__}.")


def _read(path: pathlib.Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"Cannot read the model {path}: {error.strerror}.") from error


def _import_file(raw: bytes, shapes: Shapes, path: pathlib.Path | None) -> Graph:
    if raw[4:8] == b"TFL3":
        from hybrid.importers.tflite import import_tflite

        return import_tflite(raw, shapes)
    from hybrid.importers.onnx import import_onnx, parse

    return import_onnx(parse(raw, path), shapes)
