"""The device. Its methods are DPDK's `rte_ml_*` calls."""

import errno
import math
from collections.abc import Callable, Iterable
from typing import IO, Any, Self

import numpy as np

from hybrid.archive.container import Source
from hybrid.archive.driver_error import DriverError
from hybrid.mldev import arguments, error_codes, quantization, xstats
from hybrid.mldev.admission import record_count
from hybrid.mldev.buffers import BuffSeg, segments
from hybrid.mldev.checks import NUMBERS, U16_MAX, integer, invalid, listed
from hybrid.mldev.dump import dump
from hybrid.mldev.faults import TIMEOUT_S, Fault, Faults
from hybrid.mldev.model import LoadedModel
from hybrid.mldev.model_table import ModelTable
from hybrid.mldev.op import Op
from hybrid.mldev.queue_pair import FlushCallback, QueuePair
from hybrid.mldev.records import DeviceInfo, DeviceState, ModelInfo, OpError, Stats, XstatsMap, XstatsMode, XstatsValue
from hybrid.mldev.registry import TABLE
from hybrid.runtime.model import Model


class Device:
    """An emulated ML device: the accelerator `ml_cn10k`, or the CPU-only `ml_mvtvm`.

    `args` are its device arguments, such as "ocm_alloc_mode=largest,ocm_page_size=4096". A call that fails raises an
    `OSError` with the errno of the C call, and changes nothing. Leaving a `with` block stops and closes the device.
    """

    def __init__(self, driver: str = "ml_cn10k", args: str = "", *, timeout_s: float = TIMEOUT_S) -> None:
        parsed = arguments.parse(driver, args)
        if not (isinstance(timeout_s, NUMBERS) and 0 < timeout_s < math.inf):
            raise invalid(f"timeout_s must be a positive number of seconds, got {timeout_s!r}.")
        self._info = parsed.info()
        self._state = DeviceState.PROBED
        self._faults = Faults(timeout_s)
        self._queue_pair_count = 0
        self._queue_pairs: dict[int, QueuePair] = {}
        self.dev_id = TABLE.attach(self)
        self._table = ModelTable(self.dev_id, parsed, self._faults, self._queue_pairs)

    @property
    def state(self) -> DeviceState:
        return self._state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._state == DeviceState.STARTED:
                self.stop()
        finally:
            if self._state < DeviceState.STARTED:
                self.close()

    def __repr__(self) -> str:
        return f"<Device {self.dev_id}: {self._info.driver_name}, {self._state.name.lower()}>"

    # The device

    def info_get(self) -> DeviceInfo:
        self._check_open()
        return self._info

    def socket_id(self) -> int:
        self._check_open()
        return 0

    def queue_pair_count(self) -> int:
        self._check_open()
        return self._queue_pair_count

    def configure(self, socket_id: int = -1, nb_models: int = arguments.MAX_MODELS, nb_queue_pairs: int = 1) -> None:
        """A repeat drops all queue pairs and models, and zeroes the device's extended statistics."""
        with self._table.lock:
            self._check_open()
            self._check_not_started()
            integer("socket_id", socket_id, -1, U16_MAX)
            nb_models = integer("nb_models", nb_models, 1, self._info.max_models)
            nb_queue_pairs = integer("nb_queue_pairs", nb_queue_pairs, 1, self._info.max_queue_pairs)
            self._reset(DeviceState.CONFIGURED, nb_models, nb_queue_pairs)

    def queue_pair_setup(self, qp_id: int, nb_desc: int, cb: FlushCallback | None = None) -> None:
        """Make or replace a queue pair. `stop` takes out each op left in it and calls `cb(dev_id, qp_id, op)`."""
        with self._table.lock:
            self._check_configured()
            qp_id = integer("qp_id", qp_id, 0, self._queue_pair_count - 1)
            self._check_not_started()
            nb_desc = integer("nb_desc", nb_desc, 1, self._info.max_desc)
            _check_callable(cb=cb)
            fresh = QueuePair(nb_desc, cb, self._table.models, self._faults)
            if qp_id in self._queue_pairs:
                self._queue_pairs[qp_id].close()
            self._queue_pairs[qp_id] = fresh

    def start(self) -> None:
        with self._table.lock:
            self._check_configured()
            self._check_not_started()
            self._state = DeviceState.STARTED
            for queue_pair in self._queue_pairs.values():
                queue_pair.accepting = True

    def stop(self) -> None:
        """Waits for the ops that are running. Those of a queue pair with no callback can still be dequeued."""
        with self._table.lock:
            self._check_open()
            if self._state != DeviceState.STARTED:
                raise DriverError(errno.EBUSY, "The device is not started.")
            self._state = DeviceState.CONFIGURED
            queue_pairs = sorted(self._queue_pairs.items())
            for _, queue_pair in queue_pairs:
                queue_pair.accepting = False
        for qp_id, queue_pair in queue_pairs:
            queue_pair.settle(self.dev_id, qp_id)

    def close(self) -> None:
        """Stop and unload all models, free the queue pairs and remove the device."""
        with self._table.lock:
            self._check_open()
            self._check_not_started()
            self._reset(DeviceState.CLOSED, 0, 0)
            TABLE.detach(self.dev_id)

    def selftest(self) -> None:
        """One firmware job, which fails only if a fault is injected."""
        self._check_accelerator("a self-test")
        self._faults.run("selftest")

    def dump(self, file: IO[str] | None = None) -> str:
        """The models, their layers and the on-chip memory, as text. It is also written to `file`, if one is given."""
        with self._table.lock:
            self._check_open()
            text = dump(self._table.in_order(), self._table.ocm)
        if file is not None:
            file.write(text)
        return text

    # Models

    def model_load(self, source: Source | Model) -> int:
        """Load an archive or a layer binary, as bytes or a path, or a `Model`. This can run an archive's code."""
        self._check_configured()
        return self._table.load(source.contents if isinstance(source, Model) else source)

    def model_unload(self, model_id: int) -> None:
        self._check_configured()
        self._table.unload(model_id)

    def model_start(self, model_id: int) -> int:
        """Returns 1 if the model was started already, else 0."""
        self._check_configured()
        return self._table.start(model_id)

    def model_stop(self, model_id: int) -> int:
        """Returns 1 if the model was not started, else 0."""
        self._check_configured()
        return self._table.stop(model_id)

    def model_info_get(self, model_id: int) -> ModelInfo:
        return self._model(model_id).info

    def model_params_update(self, model_id: int, buffer: object) -> None:
        """Replace the `wb_size` bytes of weights of a PACKED model that is not started."""
        self._model(model_id)
        self._check_accelerator("model_params_update")
        self._table.update_params(model_id, b"".join(segment.array.tobytes() for segment in segments(buffer)))

    def model_register(self, model_id: int, **callbacks: Callable[..., Any] | None) -> None:
        """Set a model's `quantize` and `dequantize` callbacks, as `Model.register` does. Only SPLIT ops call them."""
        model = self._model(model_id)
        if unknown := callbacks.keys() - {"quantize", "dequantize"}:
            raise invalid(f"The callbacks are quantize and dequantize, got {unknown.pop()}.")
        _check_callable(**callbacks)
        if model.packed or model.executor is None:
            raise DriverError(
                errno.ENOTSUP, f"The ops of model {model_id} bypass the graph executor and its callbacks."
            )
        model.executor.register(**callbacks)

    def io_quantize(self, model_id: int, dbuffer: object, qbuffer: object = None) -> tuple[BuffSeg, ...]:
        """Convert one record of inputs. Returns the segments of `qbuffer`, which are new if it is left out."""
        return quantization.quantize(self._model(model_id), dbuffer, qbuffer)

    def io_dequantize(self, model_id: int, qbuffer: object, dbuffer: object = None) -> list[np.ndarray]:
        """Convert one record of outputs. Returns each tensor as a view of `dbuffer`, which is new if it is left out."""
        return quantization.dequantize(self._model(model_id), qbuffer, dbuffer)

    # Ops

    def op_alloc(self, model_id: int, nb_batches: int | None = None, user_ptr: object = None) -> Op:
        """An op with zeroed, aligned buffers for that many batches: by default `min_batches`."""
        model = self._model(model_id)
        low, high = model.info.min_batches, model.info.max_batches
        nb_batches = low if nb_batches is None else nb_batches
        if not (records := record_count(model, nb_batches)):
            raise invalid(f"nb_batches must be a multiple of {low} from {low} to {high}, got {nb_batches!r}.")
        return Op(model_id, nb_batches, model.inputs.allocate(records), model.outputs.allocate(records), user_ptr)

    def enqueue_burst(self, qp_id: int, ops: Iterable[Op]) -> int:
        """Returns how many ops were accepted, from the front. One that was refused says why in its `cause`."""
        return self._queue_pair(qp_id).enqueue(listed("ops", ops))

    def dequeue_burst(self, qp_id: int, nb_ops: int, *, wait_s: float = 0.0) -> list[Op]:
        """Up to `nb_ops` finished ops, in order. With `wait_s`, it sleeps up to that long for those that are queued."""
        if not isinstance(wait_s, NUMBERS):
            raise invalid(f"wait_s must be a number of seconds, got {wait_s!r}.")
        return self._queue_pair(qp_id).dequeue(integer("nb_ops", nb_ops, 0, U16_MAX), wait_s)

    def op_error_get(self, op: Op) -> OpError:
        self._check_open()
        if not isinstance(op, Op):
            raise invalid(f"Expected an Op, got {type(op).__name__}.")
        return OpError(op.impl_opaque, error_codes.message(op.impl_opaque, op.cause if op.impl_opaque else ""))

    def fault_inject(self, fault: Fault) -> None:
        """Fail or stall a job that is yet to be made."""
        self._check_open()
        if not isinstance(fault, Fault):
            raise invalid(f"Expected a Fault, got {type(fault).__name__}.")
        self._faults.arm(fault)

    def fault_clear(self) -> None:
        """Forget the faults that have not happened."""
        self._check_open()
        self._faults.clear()

    # Statistics

    def stats_get(self) -> Stats:
        self._check_configured()
        return Stats(*map(sum, zip(*(pair.counts() for pair in list(self._queue_pairs.values())), strict=True)))

    def stats_reset(self) -> None:
        self._check_configured()
        for queue_pair in list(self._queue_pairs.values()):
            queue_pair.reset_counts()

    def xstats_names_get(self, mode: XstatsMode, model_id: int = -1) -> list[XstatsMap]:
        return [XstatsMap(stat.id, stat.name) for stat in self._xstats(mode, model_id)]

    def xstats_get(self, mode: XstatsMode, model_id: int = -1, stat_ids: Iterable[int] | None = None) -> list[int]:
        """The values in the order asked for, or all of them. The ids of another mode or model are skipped."""
        return [stat.read() for stat in xstats.select(self._xstats(mode, model_id), stat_ids, strict=False)]

    def xstats_by_name_get(self, name: str) -> XstatsValue:
        """Layer names often repeat across models; the lowest id counts."""
        for stat in (*self._xstats(XstatsMode.DEVICE, -1), *self._xstats(XstatsMode.MODEL, -1, every_model=True)):
            if stat.name == name:
                return XstatsValue(stat.id, stat.read())
        raise invalid(f"No extended statistic is named {name!r}.")

    def xstats_reset(self, mode: XstatsMode, model_id: int = -1, stat_ids: Iterable[int] | None = None) -> None:
        """A `model_id` of -1 is every model, and no ids is every statistic. The device's own are never reset."""
        for stat in xstats.select(self._xstats(mode, model_id, every_model=True), stat_ids, strict=True):
            stat.reset()

    def _xstats(self, mode: XstatsMode, model_id: int, *, every_model: bool = False) -> list[xstats.Xstat]:
        self._check_configured()
        if integer("mode", mode, 0, 1) == XstatsMode.DEVICE:
            return xstats.of_device(self._table.counters)
        models = self._table.in_order() if every_model and model_id == -1 else [self._table.get(model_id)]
        return [stat for model in models for stat in xstats.of_model(model)]

    def _reset(self, state: DeviceState, nb_models: int, nb_queue_pairs: int) -> None:
        self._table.check_settled()
        while self._queue_pairs:
            self._queue_pairs.popitem()[1].close()
        self._table.reset(nb_models)
        self._state, self._queue_pair_count = state, nb_queue_pairs

    def _model(self, model_id: int) -> LoadedModel:
        self._check_configured()
        return self._table.get(model_id)

    def _queue_pair(self, qp_id: int) -> QueuePair:
        try:
            return self._queue_pairs[qp_id]
        except (KeyError, TypeError):
            self._check_configured()
            raise invalid(f"Queue pair {qp_id!r} is not set up.") from None

    def _check_open(self) -> None:
        if self._state == DeviceState.CLOSED:
            raise invalid("The device is closed.")

    def _check_configured(self) -> None:
        self._check_open()
        if self._state == DeviceState.PROBED:
            raise invalid("The device is not configured.")

    def _check_not_started(self) -> None:
        if self._state == DeviceState.STARTED:
            raise DriverError(errno.EBUSY, "The device is started; stop it first.")

    def _check_accelerator(self, purpose: str) -> None:
        self._check_open()
        if self._table.ocm is None:
            raise DriverError(errno.ENOTSUP, f"ml_mvtvm has no accelerator, which {purpose} needs.")


def _check_callable(**callbacks: object) -> None:
    for name, callback in callbacks.items():
        if not (callback is None or callable(callback)):
            raise invalid(f"{name} must be a function or None, got {type(callback).__name__}.")
