"""The ONNX importer. It keeps the source's layout; `hybrid.compiler.simplify` removes what that costs."""

from hybrid.importers.onnx.files import parse
from hybrid.importers.onnx.model import import_onnx

__all__ = ["import_onnx", "parse"]
