"""`python -m benchmarks.int8 MODELS`: calibration, `compare` and `tune` on the published models in that folder."""

import pathlib
import sys
import time

import numpy as np

import hybrid
from tests.support import text_lines
from tests.support.nets import int8_share


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def main(models):
    calibration, images, labels = text_lines.lines(models)
    options = {"shapes": text_lines.SHAPES, "calibration": calibration}
    for rules in ("marvell", "extended"):
        model, compile_s = timed(
            hybrid.compile, models / "text_direction.onnx", precision="int8", rules=rules, **options
        )
        report, compare_s = timed(hybrid.compare, model, images[:100])
        print(
            f"text_direction, {rules}: {text_lines.accuracy(model, images, labels):.2%} right; calibrated and compiled "
            f"in {compile_s:.1f} s; compare on 100 samples took {compare_s:.1f} s, with {len(report.findings)} findings"
        )

    source, (seen, unseen) = text_lines.damaged(models), np.split(np.arange(len(images)), 2)
    exact = hybrid.compile(source, precision="fp32", shapes=text_lines.SHAPES)
    tuned, tune_s = timed(
        hybrid.tune,
        source,
        metric=lambda m: text_lines.accuracy(m, images[seen], labels[seen]),
        max_drop=0.01,
        **options,
    )
    for name, model in {
        "fp32": exact,
        "every node in int8": hybrid.compile(source, precision=dict.fromkeys(exact.precision, "int8"), **options),
        "int8 by default": hybrid.compile(source, precision="int8", **options),
        f"tuned in {tune_s:.0f} s": tuned,
    }.items():
        right = text_lines.accuracy(model, images[unseen], labels[unseen])
        print(f"damaged, {name}: {right:.1%} right on unseen samples, {int8_share(model):.1%} of multiply-adds in int8")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
