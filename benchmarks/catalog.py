"""What the benchmark knows about the published models: their open sizes, and the groups that they are reported in."""

import pathlib
from collections.abc import Iterable

from benchmarks.peers import READERS

_TOKENS = (1, 128)
_SHAPES = {
    "text_direction": {"x": (1, 3, 48, 192)},
    "silero_vad_16k_sequence": {"input": (32, 576)},
    "minilm": {"input_ids": _TOKENS, "attention_mask": _TOKENS, "token_type_ids": _TOKENS},
}
_TINY = ("ad01_int8", "kws_ref_model", "pretrainedresnet_quant", "str_ww_ref_model", "vww_96_int8")
GROUPS = ("MLPerf Tiny, int8", "Other quantized", "Quantized LSTM", "Float", "ResNet, int8", "ResNet, float", "MiniLM")


def model_files(paths: Iterable[pathlib.Path]) -> list[pathlib.Path]:
    """The files themselves, and the models that lie directly in the folders."""
    return [
        file
        for path in paths
        for file in (sorted(path.iterdir()) if path.is_dir() else [path])
        if file.suffix in READERS
    ]


def shapes_of(path: pathlib.Path) -> dict[str, tuple[int, ...]] | None:
    return _SHAPES.get(path.stem.lower())


def group_of(path: pathlib.Path, quantized: bool) -> str:
    name = path.stem.lower()
    tiny, other_quantized, lstm, other_float, resnet_int8, resnet_float, minilm = GROUPS
    if name in _TINY:
        return tiny
    if name.startswith(("resnet18", "resnet50")):
        return resnet_int8 if quantized else resnet_float
    if name == "minilm":
        return minilm
    if quantized:
        return lstm if "lstm" in name else other_quantized
    return other_float
