"""Train the bundled classifier, and write it and its held-out samples beside this script.

    pip install scikit-learn && python models/train_digits.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (see README.md here). The accelerator
has neither tanh nor softmax, so the model splits into two MRVL and two LLVM layers.
"""

import pathlib

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = pathlib.Path(__file__).parent
FILTERS, HIDDEN_UNITS, THRESHOLD = 16, 48, 0.1


def patches_of(images: np.ndarray) -> np.ndarray:
    """The 3x3 neighbourhood of each pixel, as [N, 8, 8, 9]."""
    padded = np.pad(images[:, 0], ((0, 0), (1, 1), (1, 1)))
    return sliding_window_view(padded, (3, 3), axis=(1, 2)).reshape(-1, 8, 8, 9)


def learn_filters(images: np.ndarray) -> np.ndarray:
    """The most typical strokes: the centres of clusters of patches, with no mean and a length of 1."""
    patches = patches_of(images).reshape(-1, 9)
    patches = patches - patches.mean(axis=1, keepdims=True)
    centres = KMeans(FILTERS, random_state=0).fit(patches[patches.std(axis=1) > 0.2]).cluster_centers_
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def features_of(images: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """What the model's first four nodes compute."""
    responses = np.maximum(patches_of(images) @ filters.T - THRESHOLD, 0)
    pooled = responses.reshape(-1, 4, 2, 4, 2, FILTERS).max(axis=(2, 4))
    return pooled.transpose(0, 3, 1, 2).reshape(len(images), -1)


def to_onnx(filters: np.ndarray, classifier: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "conv.weight": filters.reshape(FILTERS, 1, 3, 3),
        "conv.bias": np.full(FILTERS, -THRESHOLD),
        "hidden.weight": classifier.coefs_[0].T,
        "hidden.bias": classifier.intercepts_[0],
        "classifier.weight": classifier.coefs_[1].T,
        "classifier.bias": classifier.intercepts_[1],
    }
    nodes = [
        helper.make_node("Conv", ["image", "conv.weight", "conv.bias"], ["responses"], "conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["responses"], ["strokes"], "relu"),
        helper.make_node("MaxPool", ["strokes"], ["pooled"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Flatten", ["pooled"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "hidden.weight", "hidden.bias"], ["sums"], "hidden", transB=1),
        helper.make_node("Tanh", ["sums"], ["units"], "tanh"),
        helper.make_node("Gemm", ["units", "classifier.weight", "classifier.bias"], ["logits"], "classifier", transB=1),
        helper.make_node("Softmax", ["logits"], ["scores"], "softmax"),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, 8, 8])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.2, stratify=digits.target, random_state=0
    )
    filters = learn_filters(train_images)
    classifier = MLPClassifier((HIDDEN_UNITS,), activation="tanh", alpha=0.01, max_iter=500, random_state=0)
    classifier.fit(features_of(train_images, filters), train_labels)

    model = to_onnx(filters, classifier)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / "digits.onnx")
    np.savez_compressed(FOLDER / "digits_samples.npz", images=test_images, labels=test_labels)
    print(f"Held-out accuracy: {classifier.score(features_of(test_images, filters), test_labels):.1%}")


if __name__ == "__main__":
    main()
