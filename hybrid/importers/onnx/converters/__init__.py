"""One module for each family of ONNX operators. Importing a module registers its converters."""

from hybrid.importers.onnx.converters import (  # noqa: F401
    composites,
    constants,
    control_flow,
    convolutions,
    einsum,
    elementwise,
    matrices,
    microsoft,
    movement,
    normalization,
    older_forms,
    pools,
    quantized,
    recurrent,
    reduction,
    resampling,
    resize,
    sequences,
    spectral,
)
