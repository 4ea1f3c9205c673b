"""One small float or integer model for each form of each TFLite operator, by name."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.support.tflite_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Op,
    Subgraph,
    Value,
    fed,
    options,
    single,
    stored,
)  # fmt: skip

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def _x(*shape):
    return fed(normal(*shape))


def _positive(*shape):
    return fed(np.abs(normal(*shape)) + np.float32(0.1))


def _whole(low, high, *shape):
    return fed(_random.integers(low, high, shape, np.int32))


def _flags(*shape):
    return fed(normal(*shape) > 0)


def _conv(name="Conv2D", **fields):
    return options(name, **{"strideH": 1, "strideW": 1, **fields})


def _pool(kind, padding):
    fields = {"strideH": 2, "strideW": 1, "filterHeight": 3, "filterWidth": 2, "fusedActivationFunction": RELU_N1_TO_1}
    return single(kind, [_x(2, 7, 6, 3)], options=options("Pool2D", padding=padding, **fields))


def _strided(starts, stops, steps, **masks):
    return single("STRIDED_SLICE", [_x(4, 5, 6), starts, stops, steps], options=options("StridedSlice", **masks))


def _spectrum(shape, lengths, ending):
    spectrum, flat = Value("complex64"), Value("complex64")
    steps = [Op("RFFT2D", [_x(*shape), lengths], [spectrum]), Op("RESHAPE", [spectrum, [shape[0], -1]], [flat])]
    return [Subgraph([*steps, Op(ending, [flat], [Value()])])]


def _boxes(count):
    corners = _random.uniform(0, 1, (count, 2))
    return np.hstack([corners, corners + _random.uniform(0.2, 0.6, (count, 2))]).astype(np.float32)


def _detection(**changes):
    settings = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.3}
    settings |= {"nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, **changes}
    anchors = np.hstack([_random.uniform(0, 1, (40, 2)), _random.uniform(0.3, 0.6, (40, 2))]).astype(np.float32)
    operands = [_x(1, 40, 4), fed(_random.random((1, 40, 4), np.float32)), anchors]
    return single("TFLite_Detection_PostProcess", operands, ["float32"] * 4, bytes(flexbuffers.Dumps(settings)))


def _computed_reshape():
    x, shape, first, packed = _x(2, 3, 4), Value("int32"), Value("int32"), Value("int32")
    steps = [
        Op("SHAPE", [x], [shape], options("Shape", outType=2)),
        Op("STRIDED_SLICE", [shape, [0], [1], [1]], [first], options("StridedSlice", shrinkAxisMask=1)),
        Op("PACK", [first, -1], [packed], options("Pack", valuesCount=2)),
        Op("RESHAPE", [x, packed], [Value()]),
    ]
    return [Subgraph(steps)]


def _behind(kind, weights):
    """A dense layer whose weights are made by an operator."""
    real = Value(shape=weights.shape)
    dense = Op("FULLY_CONNECTED", [_x(2, weights.shape[1]), real, None], [Value()], options("FullyConnected"))
    return [Subgraph([Op(kind, [weights], [real]), dense])]


def _sparse(blocked):
    def level(size=0, segments=None, indices=None):
        record = schema.DimensionMetadataT()
        record.denseSize = size
        if segments:
            record.format = schema.DimensionType.SPARSE_CSR
            record.arraySegmentsType, record.arraySegments = 1, schema.Int32VectorT()
            record.arrayIndicesType, record.arrayIndices = 3, schema.Uint8VectorT()
            record.arraySegments.values, record.arrayIndices.values = segments, indices
        return record

    sparsity = schema.SparsityParametersT()
    if blocked:
        sparsity.traversalOrder, sparsity.blockMap = [0, 1, 2, 3], [0, 1]
        sparsity.dimMetadata = [level(2), level(0, [0, 1, 3], [1, 0, 1]), level(2), level(3)]
    else:
        sparsity.traversalOrder = [0, 1]
        sparsity.dimMetadata = [level(4), level(0, [0, 2, 2, 3, 5], [0, 5, 2, 1, 4])]
    return _behind("DENSIFY", Value(shape=(4, 6), data=normal(18 if blocked else 5), fields={"sparsity": sparsity}))


_CODES = _random.integers(-127, 128, (3, 8), np.int8)
_FUSED = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_UNARY = ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6", "RELU_N1_TO_1")
_UNARY += ("RELU_0_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE", "LOG_SOFTMAX")

# fmt: off
CASES = {
    **{kind: single(kind, [fed(normal(2, 9) * 3)]) for kind in _UNARY},
    **{kind: single(kind, [_positive(2, 9)]) for kind in ("LOG", "SQRT", "RSQRT")},
    **{f"GELU {flag}": single("GELU", [_x(9)], options=options("Gelu", approximate=flag)) for flag in (False, True)},
    "LEAKY_RELU": single("LEAKY_RELU", [_x(9)], options=options("LeakyRelu", alpha=0.2)),
    "FAKE_QUANT": single("FAKE_QUANT", [_x(50)], options=options("FakeQuant", min=-0.7, max=1.1, numBits=4)),
    **{kind: single(kind, [_x(2, 1, 4), _x(3, 1)], options=options(name, fusedActivationFunction=RELU))
       for kind, name in _FUSED.items()},
    **{f"{kind} int32": single(kind, [_whole(-30, 30, 12), [-7, 4, 3] * 4], "int32")
       for kind in (*_FUSED, "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "SQUARED_DIFFERENCE")},
    **{kind: single(kind, [_x(4, 5), _x(5)])
       for kind in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU")},
    "POW": single("POW", [_positive(4, 5), _x(5)]),
    "POW int32": single("POW", [_whole(-4, 5, 6), _whole(0, 4, 6)], "int32"),
    "ATAN2": single("ATAN2", [fed([0.0, 0.0, 0.0, 1.0, -1.0, 2.0, -2.0]), fed([0.0, 1.0, -1.0, 0.0, -3.0, -1.0, 5.0])]),
    "BITWISE_XOR": single("BITWISE_XOR", [_whole(-99, 99, 6), _whole(-99, 99, 6)], "int32"),
    "RIGHT_SHIFT": single("RIGHT_SHIFT", [_whole(-999, 999, 4), fed([0, 3, 31, 40])], "int32"),
    "BUCKETIZE": single("BUCKETIZE", [fed([-1.0, 0.0, 0.5, 7.0])], "int32", options("Bucketize", boundaries=[0, 2])),
    "ADD_N": single("ADD_N", [_x(2, 3), _x(2, 3), _x(2, 3)]),
    **{kind: single(kind, [_whole(0, 3, 4, 5), _whole(0, 3, 5)], "bool") for kind in _COMPARISONS},
    **{kind: single(kind, [_flags(4, 5), _flags(5)], "bool") for kind in ("LOGICAL_AND", "LOGICAL_OR")},
    "LOGICAL_NOT": single("LOGICAL_NOT", [_flags(5)], "bool"),
    "SELECT rows": single("SELECT", [fed([True, False, True]), _x(3, 3), _x(3, 3)]),
    "SELECT_V2": single("SELECT_V2", [fed([True, False, True]), _x(3, 3), _x(3, 1)]),
    **{f"CAST {dtype}": single("CAST", [fed([0.0, 0.5, 1.5, 99.9])], dtype) for dtype in ("int32", "uint8", "bool")},

    "CONV_2D": single("CONV_2D", [_x(2, 8, 7, 3), normal(4, 3, 2, 3), normal(4)],
                      options=_conv(padding=SAME, strideH=2, dilationWFactor=3, fusedActivationFunction=RELU6)),
    "CONV_2D grouped": single("CONV_2D", [_x(1, 6, 7, 4), normal(6, 3, 3, 2), normal(6)], options=_conv(padding=VALID)),
    "CONV_2D variable weights": single("CONV_2D", [_x(1, 6, 7, 2), _x(3, 2, 3, 2), normal(3)], options=_conv()),
    "DEPTHWISE_CONV_2D": single("DEPTHWISE_CONV_2D", [_x(1, 6, 7, 3), normal(1, 3, 2, 6), normal(6)],
                                options=_conv("DepthwiseConv2D", strideW=2, depthMultiplier=2)),
    "CONV_3D": single("CONV_3D", [_x(1, 4, 5, 6, 2), normal(2, 3, 2, 2, 3), normal(3)],
                      options=_conv("Conv3D", strideD=2)),
    **{f"TRANSPOSE_CONV {name}": single("TRANSPOSE_CONV", [shape, normal(2, 3, 4, 3), _x(1, 4, 3, 3), normal(2)],
                                        options=_conv("TransposeConv", padding=padding, strideH=2, strideW=3))
       for name, padding, shape in (("same", SAME, [1, 7, 9, 2]), ("valid", VALID, [1, 10, 10, 2]))},
    "CONV_3D_TRANSPOSE": single("CONV_3D_TRANSPOSE",
                                [[1, 4, 3, 8, 3], normal(3, 2, 1, 3, 2), _x(1, 2, 3, 4, 2), normal(3)],
                                options=_conv("Conv3D", strideD=2, strideW=2)),
    "FULLY_CONNECTED": single("FULLY_CONNECTED", [_x(2, 3, 4), normal(5, 6), normal(5)],
                              options=options("FullyConnected", fusedActivationFunction=RELU)),
    "FULLY_CONNECTED keeping axes": single("FULLY_CONNECTED", [_x(2, 3, 4), normal(5, 4), None],
                                           options=options("FullyConnected", keepNumDims=True)),
    "FULLY_CONNECTED variable weights": single("FULLY_CONNECTED", [_x(3, 4), _x(5, 4), normal(5)],
                                               options=options("FullyConnected")),
    "BATCH_MATMUL": single("BATCH_MATMUL", [_x(2, 1, 4, 3), _x(3, 5, 4)],
                           options=options("BatchMatMul", adjX=True, adjY=True)),
    "BATCH_MATMUL weights": single("BATCH_MATMUL", [_x(2, 3, 4), normal(4, 5)], options=options("BatchMatMul")),
    **{f"{kind} {padding}": _pool(kind, padding)
       for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D") for padding in (SAME, VALID)},
    "fp16 weights": _behind("DEQUANTIZE", stored(normal(3, 8).astype(np.float16))),
    "int8 weights": _behind("DEQUANTIZE", stored(_CODES, [0.01, 0.02, 0.03], [0, 1, -2])),
    "sparse weights": _sparse(blocked=False),
    "block-sparse weights": _sparse(blocked=True),

    **{f"{kind} {keep}": single(kind, [_x(2, 3, 4, 5), [-1, 1, 1]], options=options("Reducer", keepDims=keep))
       for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD") for keep in (False, True)},
    "MEAN int32": single("MEAN", [_whole(-9, 9, 8, 3), 1], "int32", options("Reducer")),
    **{kind: single(kind, [_flags(9, 2), 1], "bool", options("Reducer")) for kind in ("REDUCE_ANY", "REDUCE_ALL")},
    "ARG_MAX": single("ARG_MAX", [_whole(0, 3, 4, 5, 2), 1], "int64", options("ArgMax", outputType=4)),
    "ARG_MIN": single("ARG_MIN", [_x(4, 5), -1], "int32", options("ArgMin", outputType=2)),
    "SOFTMAX": single("SOFTMAX", [_x(3, 7)], options=options("Softmax", beta=0.5)),
    "L2_NORMALIZATION": single("L2_NORMALIZATION", [fed([[0.0, 0.0], [3.0, -4.0]])], options=options("L2Norm")),
    "CUMSUM": single("CUMSUM", [_x(3, 5), -1], options=options("Cumsum", exclusive=True, reverse=True)),
    "TOPK_V2": single("TOPK_V2", [_x(3, 9), 4], ["float32", "int32"]),
    "SEGMENT_SUM": single("SEGMENT_SUM", [_x(4, 3), [0, 0, 1, 2]]),
    **{f"UNSORTED_SEGMENT_{kind}": single(f"UNSORTED_SEGMENT_{kind}", [_x(5, 3), fed([2, 0, -1, 2, 1]), 3])
       for kind in ("SUM", "MAX", "MIN")},

    "RESHAPE": single("RESHAPE", [_x(2, 3, 4), [4, -1]]),
    "RESHAPE by option": single("RESHAPE", [_x(2, 3, 4)], options=options("Reshape", newShape=[-1, 2])),
    "RESHAPE computed": _computed_reshape(),
    "SQUEEZE": single("SQUEEZE", [_x(1, 3, 1, 1)], options=options("Squeeze", squeezeDims=[0, -1])),
    "SQUEEZE all": single("SQUEEZE", [_x(1, 3, 1)], options=options("Squeeze")),
    "EXPAND_DIMS": single("EXPAND_DIMS", [_x(2, 3), -1]),
    "TRANSPOSE": single("TRANSPOSE", [_x(2, 3, 4), [2, 0, 1]]),
    "CONCATENATION": single("CONCATENATION", [_x(2, 3), normal(2, 1), _x(2, 2)],
                            options=options("Concatenation", axis=-1)),
    "PACK": single("PACK", [_x(2, 3), _x(2, 3)], options=options("Pack", valuesCount=2, axis=-2)),
    "UNPACK": single("UNPACK", [_x(2, 3, 4)], ["float32"] * 3, options("Unpack", num=3, axis=1)),
    "SPLIT": single("SPLIT", [-1, _x(2, 14)], ["float32"] * 7, options("Split", numSplits=7)),
    "SPLIT_V": single("SPLIT_V", [_x(7, 2), [1, -1, 2], 0], ["float32"] * 3, options("SplitV", numSplits=3)),
    "PAD": single("PAD", [_x(2, 3), [[1, 0], [2, 3]]]),
    "PADV2": single("PADV2", [_x(2, 3), [[1, 0], [2, 3]], 1.5]),
    **{f"MIRROR_PAD {mode}": single("MIRROR_PAD", [_x(3, 4, 2), [[2, 0], [1, 3], [0, 0]]],
                                    options=options("MirrorPad", mode=mode)) for mode in (0, 1)},
    "TILE": single("TILE", [_x(2, 3, 2), [2, 1, 3]]),
    "REVERSE_V2": single("REVERSE_V2", [_x(2, 3, 4), [1]]),
    "BROADCAST_TO": single("BROADCAST_TO", [_x(3, 1), [2, 3, 4]]),
    "BROADCAST_ARGS": single("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], "int32"),
    "FILL": single("FILL", [[2, 3], fed(1.5)]),
    "RANGE": single("RANGE", [7, -2, -2], "int32"),
    "MATRIX_DIAG": single("MATRIX_DIAG", [_x(2, 3)]),
    **{f"MATRIX_SET_DIAG {rows}": single("MATRIX_SET_DIAG", [_x(2, rows, 7 - rows), _x(2, 3)]) for rows in (3, 4)},
    "RANK": single("RANK", [_x(2, 3)], "int32"),

    **{f"{kind} {aligned} {centred}": single(kind, [_x(1, 5, 9, 2), [13, 4]],
                                             options=options(name, alignCorners=aligned, halfPixelCenters=centred))
       for kind, name in (("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
       for aligned, centred in ((False, False), (True, False), (False, True))},
    "SPACE_TO_DEPTH": single("SPACE_TO_DEPTH", [_x(2, 4, 6, 3)], options=options("SpaceToDepth", blockSize=2)),
    "DEPTH_TO_SPACE": single("DEPTH_TO_SPACE", [_x(2, 2, 3, 8)], options=options("DepthToSpace", blockSize=2)),
    "SPACE_TO_BATCH_ND": single("SPACE_TO_BATCH_ND", [_x(2, 5, 4, 2), [2, 3], [[1, 0], [0, 2]]]),
    "SPACE_TO_BATCH_ND 1-D": single("SPACE_TO_BATCH_ND", [_x(1, 6, 2), [4], [[1, 1]]]),
    "BATCH_TO_SPACE_ND": single("BATCH_TO_SPACE_ND", [_x(12, 3, 2, 2), [2, 3], [[1, 0], [0, 2]]]),

    "SLICE": single("SLICE", [_x(4, 5), [1, 2], [-1, 2]]),
    "SLICE variable start": single("SLICE", [_x(4, 5), fed([0, 2]), [4, 2]]),
    "STRIDED_SLICE": _strided([1, -1, 0], [9, -9, -1], [2, -2, 1]),
    "STRIDED_SLICE masks": _strided([1, -1, 2], [3, 0, 0], [1, 1, 1], beginMask=1, endMask=4, shrinkAxisMask=2),
    "STRIDED_SLICE ellipsis": _strided([0, 0, 1], [0, 0, 4], [1, 1, 2], ellipsisMask=1, newAxisMask=2),
    "STRIDED_SLICE variable index": _strided(fed([0, -2]), fed([0, -1]), [1, 1],
                                             beginMask=1, endMask=1, shrinkAxisMask=2),
    "STRIDED_SLICE by length": _strided([1, 2, 0], [2, 2, 3], [1, 1, 1], offset=True),
    "STRIDED_SLICE empty": _strided([2, 0, 0], [2, 5, 6], [1, 1, 1]),
    "GATHER": single("GATHER", [_x(3, 5, 2), _whole(0, 5, 2, 2)], options=options("Gather", axis=1)),
    "GATHER batched": single("GATHER", [_x(3, 2, 5, 2), _whole(0, 5, 3, 4)],
                             options=options("Gather", axis=2, batchDims=1)),
    "GATHER_ND": single("GATHER_ND", [_x(3, 4, 2), _whole(0, 3, 2, 5, 2)]),
    "EMBEDDING_LOOKUP": single("EMBEDDING_LOOKUP", [_whole(0, 3, 4), normal(3, 5)]),
    **{f"EMBEDDING_LOOKUP int8 {len(scales)}": single("EMBEDDING_LOOKUP", [_whole(0, 3, 4), stored(_CODES, scales)])
       for scales in ([0.1], [0.1, 0.2, 0.3])},
    "SCATTER_ND": single("SCATTER_ND", [fed([[1], [3], [1]]), _x(3, 2), [4, 2]]),
    "SPARSE_TO_DENSE": single("SPARSE_TO_DENSE", [fed([[0, 1], [2, 0]]), [3, 2], _x(2), 0.5],
                              options=options("SparseToDense")),
    **{f"ONE_HOT {axis}": single("ONE_HOT", [_whole(-1, 5, 2, 3), 4, 2.0, -1.0], options=options("OneHot", axis=axis))
       for axis in (-1, 1)},
    "DYNAMIC_UPDATE_SLICE": single("DYNAMIC_UPDATE_SLICE", [_x(2, 6, 4), _x(2, 3, 1), fed([0, 5, 2])]),
    "REVERSE_SEQUENCE": single("REVERSE_SEQUENCE", [_x(5, 2, 3), fed([3, 5, 0])],
                               options=options("ReverseSequence", seqDim=0, batchDim=2)),

    "RFFT2D frames": _spectrum((3, 1, 25), [1, 32], "COMPLEX_ABS"),
    "RFFT2D real": _spectrum((2, 3, 9), [4, 8], "REAL"),
    "RFFT2D imaginary": _spectrum((2, 5, 8), [4, 8], "IMAG"),
    "NON_MAX_SUPPRESSION_V4": single("NON_MAX_SUPPRESSION_V4", [fed(_boxes(30)), _x(30), 20, 0.3, -0.2], ["int32"] * 2),
    "NON_MAX_SUPPRESSION_V5": single("NON_MAX_SUPPRESSION_V5", [fed(_boxes(30)), _x(30), 5, 0.3, -0.2, 0.0],
                                     ["int32", "float32", "int32"]),
}

OPTIMIZED_CASES = {
    "LOCAL_RESPONSE_NORMALIZATION": single("LOCAL_RESPONSE_NORMALIZATION", [_x(1, 2, 3, 7)], options=options(
        "LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75)),
    "detection": _detection(),
    "detection by class": _detection(use_regular_nms=True, detections_per_class=5),
    **{f"MediaPipe's transposed convolution {padding}": single(
        "Convolution2DTransposeBias", [_x(1, 4, 6, 3), normal(2, 2, 2, 3), normal(2)], Value(shape=(1, 8, 12, 2)),
        struct.pack("<3i", padding, 2, 2)) for padding in (1, 2)},
}
"""LiteRT's reference kernels lack these, or in the case of the normalization leave out the last neighbour."""
# fmt: on
