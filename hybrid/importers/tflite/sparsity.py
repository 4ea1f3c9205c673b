"""TFLite's sparse tensors: a tree with one level for each axis and block axis, each dense or compressed by rows."""

import math
from typing import Any

import numpy as np
import tflite

from hybrid.graph.operators import Shape

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def densify(values: np.ndarray, sparsity: tflite.SparsityParameters, shape: Shape) -> np.ndarray:
    """The whole tensor, or a `ValueError` or `IndexError` if the parts do not fit together."""
    order = [sparsity.TraversalOrder(i) for i in range(sparsity.TraversalOrderLength())]
    blocked_axes = [sparsity.BlockMap(i) for i in range(sparsity.BlockMapLength())]
    if sorted(order) != list(range(len(shape) + len(blocked_axes))) or sparsity.DimMetadataLength() != len(order):
        raise ValueError("a sparse tensor's levels do not match its axes")
    levels = [sparsity.DimMetadata(i) for i in range(len(order))]

    sizes = [*shape, *(levels[order.index(len(shape) + i)].DenseSize() for i in range(len(blocked_axes)))]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis, block in zip(blocked_axes, sizes[len(shape) :], strict=True):
        if block < 1 or not 0 <= axis < len(shape) or sizes[axis] % block:
            raise ValueError("a sparse tensor's blocks do not divide it")
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block

    offsets = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            if offsets.size * sizes[axis] > max(values.size, 2**24):
                raise ValueError("a sparse tensor has more rows than values")
            offsets = (offsets[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
        else:
            counts = np.diff(_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _indices(level.ArrayIndicesType(), level.ArrayIndices())
            if counts.sum() != indices.size or ((indices < 0) | (indices >= sizes[axis])).any():
                raise ValueError("a sparse tensor's indices do not fit it")
            offsets = np.repeat(offsets, counts) + indices * strides[axis]
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values
    return dense.reshape(shape)


def _indices(vector_type: int, table: Any) -> np.ndarray:
    if vector_type not in _INDEX_VECTORS or table is None:
        raise ValueError("a sparse tensor lacks its indices")
    vector = _INDEX_VECTORS[vector_type]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else (), np.int64)
