"""Folds strided slices that move blocks of pixels into channels (YOLO's "focus") into the convolution behind them.

A 3x3 convolution of the 2x2 blocks has the same products as a 6x6 one of the pixels, with stride 2.
"""

import itertools
import math

import numpy as np
from msgspec.structs import replace

from hybrid.compiler.simplify.matching import same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.compiler.simplify.views import identity
from hybrid.graph import Node, Tensor, ops
from hybrid.importers.builder import permuted, rearranged


@graph_pass
def fold_space_to_depth(edit: Rewriter, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv) or op.groups != 1 or op.dilations != (1, 1):
        return None
    x, weights, bias = node.inputs
    concat, axes = edit.sole_producer(x), identity(4)
    if concat and isinstance(concat.op, ops.Transpose):
        axes, concat = concat.op.axes, edit.sole_producer(concat.inputs[0])
    if not concat or concat.op != ops.Concat(axes[3]) or not (found := _phases(edit, concat, axes)):
        return None
    image, phases = found
    block = math.isqrt(len(phases))
    if not same_encoding(image, x) or permuted(image.shape, axes)[1:3] != (x.shape[1] * block, x.shape[2] * block):
        return None

    def spread(data: np.ndarray) -> np.ndarray:
        count, height, width, _ = data.shape
        taps = data.reshape(count, height, width, len(phases), -1)[
            :, :, :, sorted(range(len(phases)), key=phases.__getitem__)
        ]
        taps = taps.reshape(count, height, width, block, block, -1).transpose(0, 1, 3, 2, 4, 5)
        return taps.reshape(count, height * block, width * block, -1)

    with edit.unattributed():
        image = edit.transpose(image, axes)
    wider = replace(op, strides=tuple(n * block for n in op.strides), padding=tuple(n * block for n in op.padding))
    return edit.replace(node, wider, [image, rearranged(weights, spread), bias])


def _phases(edit: Rewriter, concat: Node, axes: tuple[int, ...]) -> tuple[Tensor, list[tuple[int, ...]]] | None:
    """The image, and the row and column within a block that each operand holds, if together they hold all."""
    block, images, phases = math.isqrt(len(concat.inputs)), set(), []
    for part in concat.inputs:
        node = edit.producer(part)
        if not node or not isinstance(node.op, ops.Slice) or permuted(node.op.steps, axes) != (1, block, block, 1):
            return None
        if any(part.shape[axis] != node.inputs[0].shape[axis] for axis in axes[::3]):
            return None
        images.add(node.inputs[0])
        phases.append(permuted(node.op.starts, axes)[1:3])
    is_whole = len(images) == 1 and sorted(phases) == list(itertools.product(range(block), repeat=2))
    return (images.pop(), phases) if is_whole else None
