"""Run models that are split between an emulated Marvell ML accelerator and the host."""

from tvm_ext.errors import Error

__all__ = ["Error"]
