"""One model of an inference test: its files, its request buffers and the validation of their results."""

import itertools
import pathlib
import queue
from collections.abc import Sequence

import click
import numpy as np

from hybrid.mldev import BuffSeg, Device, IoInfo, IoLayout, Op, aligned_buffer
from hybrid.mldev.layout import Layout
from hybrid.mldev.tool import report
from hybrid.mldev.tool.records import Failure, Files, Options
from tvm_ext.sizes import round_up

MAX_REQUESTS = 256


class Workload:
    """Loads and starts the model. All requests share one input, which is quantized once."""

    def __init__(self, device: Device, files: Files, options: Options) -> None:
        self._device, self._files, self._options = device, files, options
        self.model_id = device.model_load(files.model)
        device.model_start(self.model_id)
        self._info = info = device.model_info_get(self.model_id)
        self._packed = info.io_layout == IoLayout.PACKED
        given = self._read("input", files.input, info.input_info)
        self._reference = self._read("reference", files.reference, info.output_info) if files.reference else None
        _, inputs = self._block(info.input_info)
        if self._packed:
            given = [np.frombuffer(_joined(given), np.uint8)]
        if options.quantized_io:
            for segment, tensor in zip(inputs, given, strict=True):
                segment[:] = tensor.reshape(-1).view(np.uint8)
        else:
            device.io_quantize(self.model_id, given, inputs)
        self._requests: list[tuple[Op, np.ndarray]] = []
        self.free: queue.SimpleQueue[Op] = queue.SimpleQueue()
        for _ in range(min(MAX_REQUESTS, options.repetitions)):
            block, outputs = self._block(info.output_info)
            op = Op(self.model_id, info.min_batches, inputs, outputs)
            self._requests.append((op, block))
            self.free.put(op)

    def validate(self) -> bool:
        """Compare each request's last result with the reference, and write the output files."""
        all_passed = True
        for number, (op, block) in enumerate(self._requests):
            if self._options.quantized_io:
                outputs = Layout("output", self._info.output_info, packed=self._packed).views(op.output)
            else:
                outputs = self._device.io_dequantize(self.model_id, op.output)
            mismatch = self._reference and _mismatch(outputs, self._reference, self._options.tolerance)
            if mismatch and all_passed:
                click.echo(mismatch, err=True)
                report.error("validate", f"The outputs of {self._files.model} differ from {self._files.reference}.")
                all_passed = False
            if self._options.debug if mismatch else number == 0:
                suffix = f".{number}" if mismatch else ""
                pathlib.Path(f"{self._files.output}{suffix}").write_bytes(_joined(outputs))
                pathlib.Path(f"{self._files.output}.q{suffix}").write_bytes(block.data)
        return all_passed

    def finish(self) -> None:
        self._device.model_stop(self.model_id)
        self._device.model_unload(self.model_id)

    def _read(self, role: str, path: pathlib.Path, tensors: Sequence[IoInfo]) -> list[np.ndarray]:
        layout = Layout(role, tensors, packed=True, dequantized=not self._options.quantized_io)
        if (size := path.stat().st_size) != layout.record_bytes:
            raise Failure(f"Invalid {role} file, size = {size} (expected size = {layout.record_bytes})")
        return layout.views([BuffSeg(path.read_bytes())])

    def _block(self, tensors: Sequence[IoInfo]) -> tuple[np.ndarray, list[np.ndarray]]:
        """One allocation, and the segments in it."""
        sizes = [tensor.size for tensor in tensors]
        if self._packed:
            block = aligned_buffer(sum(sizes))
            return block, [block]
        alignment = self._device.info_get().align_size
        starts = list(itertools.accumulate((round_up(size, alignment) for size in sizes), initial=0))
        block = aligned_buffer(starts[-1])
        return block, [block[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def _joined(tensors: Sequence[np.ndarray]) -> bytes:
    return b"".join(tensor.tobytes() for tensor in tensors)


def _mismatch(outputs: Sequence[np.ndarray], references: Sequence[np.ndarray], tolerance: float) -> str:
    """The first element that is out of tolerance, if there is one. With no tolerance, the bits must be equal."""
    for position, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        with np.errstate(all="ignore"):
            got, wanted = output.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
            deviation = np.where((got == 0) & (wanted == 0), 0, 100 * np.abs(got - wanted) / np.abs(wanted))
        bits = f"u{output.itemsize}"
        wrong = ~(deviation <= tolerance) if tolerance else (output.view(bits) != reference.view(bits)).ravel()
        if wrong.any():
            at = int(wrong.argmax())
            return (
                f"id = {position}, element = {at}, output = {got[at]:f}, reference = {wanted[at]:f}, "
                f"deviation = {deviation[at]:f} %"
            )
    return ""
