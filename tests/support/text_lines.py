"""text_direction.onnx, its samples, and a copy of it that int8 cannot hold."""

import numpy as np
import onnx
from onnx import numpy_helper

SHAPES = {"x": (1, 3, 48, 192)}


def lines(models):
    """The calibration images, the test images and their labels."""
    data = np.load(models / "data/text_lines.npz")
    calibration, images = (np.repeat(np.float32(data[key][:, None] / 127.5 - 1), 3, 1) for key in ("calibration", "x"))
    return calibration, images, data["y"]


def damaged(models, relu="Relu@0", channel=0):
    """One channel before a ReLU is 256 times as large, and the next depthwise weights undo it. Floats do not notice."""
    model = onnx.load(models / "text_direction.onnx")
    makers = {name: node for node in model.graph.node for name in node.output}
    activation = next(node for node in model.graph.node if node.name == relu)
    norm = makers[activation.input[0]]
    depthwise = next(node for node in model.graph.node if activation.output[0] in node.input)
    for name, factor in ((norm.input[1], 256), (norm.input[2], 256), (depthwise.input[1], 1 / 256)):
        stored = makers[name].attribute[0].t
        values = numpy_helper.to_array(stored).copy()
        values[channel] *= factor
        stored.CopyFrom(numpy_helper.from_array(values, stored.name))
    return model


def accuracy(model, images, labels):
    return float(np.mean(model.map(images).argmax(1) == labels))
