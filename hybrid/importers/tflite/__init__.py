"""The TFLite importer."""

from hybrid.importers.tflite.conversion import import_tflite

__all__ = ["import_tflite"]
