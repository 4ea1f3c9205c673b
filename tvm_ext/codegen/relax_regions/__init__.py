"""Kernels for operators that we have none of our own for, compiled from TVM's definitions."""

from tvm_ext.codegen.relax_regions.onnx_models import relax_module
from tvm_ext.codegen.relax_regions.region import Region, Signature, compile_region
from tvm_ext.cpus import Cpu
from tvm_ext.errors import Error

__all__ = ["Refused", "Region", "Signature", "compile_model"]


class Refused(Error):
    """TVM has no code for a model."""


def compile_model(model: bytes, results: Signature, cpu: Cpu, symbol: str) -> Region:
    """The kernel of a small ONNX model with fixed shapes, whose outputs must be as `results` says."""
    try:
        return compile_region(relax_module(model), results, cpu, symbol)
    except Exception as error:  # TVM's converters and passes raise whatever they meet
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise Refused(f"TVM cannot compile it ({cause})") from error
