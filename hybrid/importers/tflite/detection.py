"""Non-maximum suppression, and the custom operator that ends SSD and EfficientDet models.

Their results have a fixed size, padded with zeros, so the greedy search unrolls into one step for each place.
"""

import functools
import struct
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from hybrid.graph import Tensor, ops
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.call import Call, Converter
from tvm_ext.errors import Error

_MOST_DETECTIONS = 1000
_INDEX = Tensor("", (), "int32")


def _best(build: Builder, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The first greatest of scores[R, N] in each row, and its index, both as [R, 1]."""
    return build.reduce(ops.Reduce("max", (1,)), scores), build.reduce(ops.ArgReduce("max", 1), scores, _INDEX)


def _suppress(
    build: Builder, corners: list[Tensor], scores: Tensor, places: int, too_close: Any
) -> tuple[Tensor, Tensor]:
    """The chosen scores and box indices as [R, places], for each row of scores[R, N] by itself.

    `corners` are top, left, bottom and right, each as [N]. A score of minus infinity is out of the race, and marks an
    empty place. `too_close` is given each box's overlap with the chosen one; without it, boxes are merely ranked.
    """
    need(0 < places <= _MOST_DETECTIONS, f"it asks for {places:,} boxes; the limit is {_MOST_DETECTIONS:,}")
    numbers, out = build.count(scores.shape[1]), build.filled((), -np.inf)
    areas = _area(build, corners) if too_close else None
    chosen = []
    for _ in range(places):
        chosen.append(_best(build, scores))
        index = chosen[-1][1]
        dropped = build.binary("equal", numbers, index)
        if areas:
            kinds: tuple[ops.BinaryKind, ...] = ("max", "max", "min", "min")
            shared = [build.binary(k, c, build.gather(c, index, 0)) for k, c in zip(kinds, corners, strict=True)]
            both = _area(build, shared)
            either = build.binary("sub", build.binary("add", areas, build.gather(areas, index, 0)), both)
            dropped = build.binary("or", dropped, too_close(build.binary("div", both, either)))
        scores = build.where(dropped, out, scores)
    return build.concat([score for score, _ in chosen], 1), build.concat([index for _, index in chosen], 1)


def _area(build: Builder, corners: list[Tensor]) -> Tensor:
    top, left, bottom, right = corners
    height, width = build.binary("sub", bottom, top), build.binary("sub", right, left)
    return build.binary("mul", build.clip(height, 0.0, None), build.clip(width, 0.0, None))


def _columns(build: Builder, table: Tensor) -> list[Tensor]:
    """The first four columns of table[..., N, K], each as [N]."""
    need(table.shape[-1:] >= (4,), "a box must have four numbers")
    rows = build.reshape(table, (-1, table.shape[-1]))
    return [build.reshape(build.narrow(rows, 1, column, column + 1), (-1,)) for column in range(4)]


def _filled_places(build: Builder, scores: Tensor, results: list[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Results[1, places, ...] with zeros in the empty places, and the count of the others as int32[1]."""
    found = build.binary("less", -np.inf, scores)
    masks = [build.reshape(found, found.shape + (1,) * (len(result.shape) - 2)) for result in results]
    cleared = [build.where(m, r, build.filled((), 0, r.dtype)) for m, r in zip(masks, results, strict=True)]
    return cleared, build.reshape(build.reduce(ops.Reduce("sum", (1,)), build.cast(found, "int32")), (1,))


def _non_max_suppression(build: Builder, call: Call) -> list[Tensor]:
    with_scores = call.operation.kind.endswith("V5")
    need(
        not with_scores or (call.raw(5).data is not None and not call.value(5).any()),
        "soft suppression is not supported",
    )
    y0, x0, y1, x1 = _columns(build, call.real(0))
    corners = [build.binary(kind, *pair) for kind in ("min", "max") for pair in ((y0, y1), (x0, x1))]  # type: ignore[arg-type]
    scores = build.reshape(call.real(1), (1, -1))
    scores = build.where(build.binary("less", call.real(4), scores), scores, build.filled((), -np.inf))
    too_close = functools.partial(build.binary, "less_equal", call.real(3))
    scores, indices = _suppress(build, corners, scores, call.integers(2, 1)[0], too_close)
    results, count = _filled_places(build, scores, [indices, scores] if with_scores else [indices])
    return [*(build.reshape(result, (-1,)) for result in results), build.reshape(count, ())]


def _detection_options(call: Call) -> dict[str, float]:
    names = ("max_detections", "max_classes_per_detection", "num_classes", "nms_score_threshold", "nms_iou_threshold")
    try:
        stored = flexbuffers.GetRoot(call.operation.custom_options).AsMap
        options = {name: stored[name].AsFloat for name in (*names, "y_scale", "x_scale", "h_scale", "w_scale")}
        for name, default in (("use_regular_nms", 0), ("detections_per_class", 100)):
            options[name] = stored[name].AsInt if name in [key.AsKey for key in stored.Keys] else default
    except (KeyError, ValueError, TypeError, IndexError, OverflowError, struct.error) as error:
        raise Error(f"its options are damaged or incomplete ({error})") from error
    need(np.isfinite(list(options.values())).all(), "an option is not a number")
    return options


def _decode_boxes(build: Builder, call: Call, options: dict[str, float]) -> list[Tensor]:
    """Top, left, bottom and right, from offsets against anchors that are given by their centres and sizes."""
    offsets, anchors = _columns(build, call.real(0)), _columns(build, call.real(2))
    offsets = [build.binary("div", o, options[f"{name}_scale"]) for name, o in zip("yxhw", offsets, strict=True)]
    centres = [build.binary("add", build.binary("mul", offsets[i], anchors[2 + i]), anchors[i]) for i in (0, 1)]
    halves = [build.binary("mul", build.unary("exp", offsets[i]), build.binary("mul", anchors[i], 0.5)) for i in (2, 3)]
    return [build.binary(kind, centres[i], halves[i]) for kind in ("sub", "add") for i in (0, 1)]  # type: ignore[arg-type]


def _detection_post_process(build: Builder, call: Call) -> list[Tensor]:
    options = _detection_options(call)
    places, classes = int(options["max_detections"]), int(options["num_classes"])
    corners, scores = _decode_boxes(build, call, options), call.real(1)
    need(len(scores.shape) == 3 and 0 < classes <= scores.shape[2], f"its scores do not hold {classes} classes")
    # A first class beyond the count is the background.
    scores = build.narrow(build.reshape(scores, scores.shape[1:]), 1, scores.shape[2] - classes, scores.shape[2])
    too_close = functools.partial(build.binary, "less", options["nms_iou_threshold"])

    def candidates(values: Tensor) -> Tensor:
        passing = build.binary("less_equal", options["nms_score_threshold"], values)
        return build.where(passing, values, build.filled((), -np.inf))

    if options["use_regular_nms"]:
        each = min(int(options["detections_per_class"]), places)
        by_class = _suppress(build, corners, candidates(build.transpose(scores, (1, 0))), each, too_close)
        scores, ranks = _suppress(build, corners, build.reshape(by_class[0], (1, -1)), places, None)
        indices, labels = build.gather(build.reshape(by_class[1], (-1,)), ranks, 0), build.binary("div", ranks, each)
    else:
        need(options["max_classes_per_detection"] == 1, "more than one class for each box is not supported")
        scores, labels = _best(build, scores)
        scores, indices = _suppress(build, corners, candidates(build.reshape(scores, (1, -1))), places, too_close)
        labels = build.gather(build.reshape(labels, (-1,)), indices, 0)
    boxes = build.gather(build.concat([build.reshape(corner, (-1, 1)) for corner in corners], 1), indices, 0)
    results, count = _filled_places(build, scores, [boxes, build.cast(labels, "float32"), scores])
    return [*results, count]


CONVERTERS: dict[str, Converter] = {
    "NON_MAX_SUPPRESSION_V4": _non_max_suppression,
    "NON_MAX_SUPPRESSION_V5": _non_max_suppression,
    "TFLite_Detection_PostProcess": _detection_post_process,
}
