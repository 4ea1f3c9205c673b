"""mod.params: tensors by name."""

from collections.abc import Mapping

import numpy as np

from tvm_ext.errors import Error
from tvm_ext.formats import stream

MAGIC = stream.count(0xF7E58D4F05049CB7)


def read_params(raw: bytes | memoryview) -> dict[str, np.ndarray]:
    """The arrays are views of `raw`, at any alignment."""
    reader = stream.Reader(raw, "mod.params")
    if reader.take(len(MAGIC)) != MAGIC:
        raise Error("mod.params is not a list of TVM parameters: its first bytes are wrong.")
    reader.count()  # reserved
    return reader.named_tensors()


def write_params(params: Mapping[str, np.ndarray]) -> bytes:
    return MAGIC + stream.count(0) + stream.named_tensors(params)
