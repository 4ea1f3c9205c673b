"""Stand-in inputs, for when only the time matters."""

from collections.abc import Iterable

import numpy as np

from hybrid.archive.records import TensorInfo


def filled(inputs: Iterable[TensorInfo], mode: str = "random") -> dict[str, np.ndarray]:
    """Arrays of "zeros", "ones" or "random" values. The last are tvmc's, but seeded."""
    generator = np.random.default_rng(0)

    def values(tensor: TensorInfo) -> np.ndarray:
        if mode != "random":
            return np.full(tensor.shape, mode == "ones")
        if tensor.dtype in ("int8", "uint8"):
            return generator.integers(0, 128, tensor.shape)
        return generator.uniform(-1, 1, tensor.shape)  # Wider integers become 0, which is valid as an index.

    return {tensor.name: values(tensor).astype(tensor.dtype) for tensor in inputs}
