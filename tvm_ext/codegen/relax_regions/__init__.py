"""Kernels for operators that we have none of our own for, compiled from TVM's definitions."""
