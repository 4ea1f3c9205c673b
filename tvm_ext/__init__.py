"""What TVM has dropped or lacks: legacy archive formats, a kernel generator, a linker and a native core."""
