"""A linker for LLVM's position-independent objects, so that users need no toolchain. It serves x86-64 and AArch64."""

from tvm_ext.codegen.linker.shared_library import link

__all__ = ["link"]
