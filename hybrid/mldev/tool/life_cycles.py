"""The tests `device_ops` and `model_ops`."""

import contextlib
import pathlib
from collections.abc import Iterator, Sequence

from hybrid.mldev import Device
from hybrid.mldev.tool import report
from hybrid.mldev.tool.records import Failure, Options

_ORDERS: dict[str, list[tuple[str, ...]]] = {
    "A": [("load", "start", "stop", "unload")],
    "B": [("load",), ("start",), ("stop",), ("unload",)],
    "C": [("load",), ("start", "stop"), ("unload",)],
    "D": [("load", "start"), ("stop", "unload")],
}
"""Each sub-test is some passes over the models, and a pass is what is done to each."""


def start(device: Device, queue_size: int) -> None:
    for qp_id in range(device.queue_pair_count()):
        device.queue_pair_setup(qp_id, queue_size)
    device.start()


def device_ops(device: Device, options: Options) -> None:
    info = device.info_get()
    with _sub_test("Model Device Reconfigure Test"):
        start(device, options.queue_size)
        device.stop()
        device.configure(options.socket_id, info.max_models, info.max_queue_pairs)
        start(device, info.max_desc)


def model_ops(device: Device, options: Options) -> None:
    device.start()
    for letter, passes in _ORDERS.items():
        with _sub_test(f"Model Ops Sub-test {letter}"):
            _cycle(device, options.models, passes)
    if options.stats:
        report.device_stats(device)


def _cycle(device: Device, paths: Sequence[pathlib.Path], passes: Sequence[Sequence[str]]) -> None:
    ids: dict[int, int] = {}
    for calls in passes:
        for position, path in enumerate(paths):
            for call in calls:
                if call == "load":
                    ids[position] = device.model_load(path)
                elif getattr(device, f"model_{call}")(ids[position]):
                    raise Failure(f"model_{call} had nothing to do for {path}.")


@contextlib.contextmanager
def _sub_test(title: str) -> Iterator[None]:
    word = "Failed"
    try:
        yield
        word = "Passed"
    finally:
        report.verdict(title, word)
