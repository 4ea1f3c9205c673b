"""Rewrites an imported graph into the form that the rules and the kernels expect.

Each pass is one walk over the nodes. Floats may round differently afterwards; what the source computes in integers
keeps every bit, and only ONNX's quantize and dequantize pairs are moved onto our integer arithmetic.
"""

import numpy as np

from hybrid.compiler.simplify.activations import recognize_activations
from hybrid.compiler.simplify.affine_folding import fold_affine
from hybrid.compiler.simplify.clip_fusion import fuse_clips
from hybrid.compiler.simplify.dense import matmul_to_dense
from hybrid.compiler.simplify.duplicates import merge_duplicates
from hybrid.compiler.simplify.identities import remove_identities
from hybrid.compiler.simplify.layer_norms import recognize_layer_norms
from hybrid.compiler.simplify.layout import propagate_layout
from hybrid.compiler.simplify.pad_folding import fold_pads
from hybrid.compiler.simplify.pool_cascades import cascade_pools
from hybrid.compiler.simplify.powers import expand_powers
from hybrid.compiler.simplify.qdq_fusion import fuse_qdq
from hybrid.compiler.simplify.quantize_hoisting import hoist_quantize
from hybrid.compiler.simplify.quantized_inputs import label_quantized_inputs
from hybrid.compiler.simplify.reshape_sinking import sink_reshapes
from hybrid.compiler.simplify.slices import merge_slices
from hybrid.compiler.simplify.space_to_depth import fold_space_to_depth
from hybrid.compiler.simplify.tables import tabulate
from hybrid.compiler.simplify.tap_trimming import trim_taps
from hybrid.graph import Graph

_PASSES = (
    remove_identities,
    expand_powers,
    matmul_to_dense,
    merge_slices,
    fold_space_to_depth,
    propagate_layout,
    merge_duplicates,
    remove_identities,
    label_quantized_inputs,
    recognize_activations,
    recognize_layer_norms,
    sink_reshapes,
    fold_affine,
    fold_pads,
    trim_taps,
    cascade_pools,
    hoist_quantize,
    tabulate,
    fuse_qdq,
    fuse_clips,
    remove_identities,
)


def simplify(graph: Graph) -> Graph:
    with np.errstate(all="ignore"):
        for simplify_once in _PASSES:
            graph = simplify_once(graph)
    return graph
