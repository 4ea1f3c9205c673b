"""The Relax importer. It spells calls as ONNX's operators, which the ONNX importer turns into nodes."""

from hybrid.importers.relax.module import import_relax

__all__ = ["import_relax"]
