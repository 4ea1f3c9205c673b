"""The bundled model, a classifier of handwritten digits, and samples that it was not trained on."""

import pathlib

import numpy as np

# A wheel carries models/ inside the package; in a checkout it lies beside it.
_PACKAGE = pathlib.Path(__file__).resolve().parent
_FOLDER = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"

MODEL = _FOLDER / "digits.onnx"
"""Takes `image`, float32[1, 1, 8, 8] from 0 to 1, and gives `scores`, float32[1, 10]."""


def samples() -> tuple[np.ndarray, np.ndarray]:
    """360 images as float32[360, 1, 8, 8], and the digit that each one shows. `images[:1]` is one input."""
    with np.load(_FOLDER / "digits_samples.npz") as arrays:
        return arrays["images"], arrays["labels"]
