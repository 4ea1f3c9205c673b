"""From a model file to a network of layers: simplify, calibrate, place, partition."""

from hybrid.compiler.pipeline import compile_network

__all__ = ["compile_network"]
