"""The models of one device, and their life cycle."""

import contextlib
import errno
import threading
from collections.abc import Iterator, Mapping

from hybrid.accelerator.device import Device as Slots
from hybrid.accelerator.ocm import Ocm
from hybrid.archive.container import LAYER_BINARY, Source
from hybrid.archive.contents import Contents
from hybrid.archive.driver_error import DriverError
from hybrid.mldev import loading
from hybrid.mldev.arguments import MAX_MODELS, MAX_MRVL_LAYERS, Accelerator, Virtual
from hybrid.mldev.checks import integer, invalid
from hybrid.mldev.faults import Faults
from hybrid.mldev.model import LoadedModel, MrvlLayer
from hybrid.mldev.queue_pair import QueuePair
from hybrid.mldev.records import ModelState
from hybrid.mldev.xstats import DEVICE_COUNTERS
from hybrid.runtime.executor import Executor


class ModelTable:
    """`lock` guards all that is here. It is not held during a start or stop job, which may be stalled."""

    def __init__(
        self, device_id: int, arguments: Accelerator | Virtual, faults: Faults, queue_pairs: Mapping[int, QueuePair]
    ) -> None:
        self.lock = threading.RLock()
        self.models: dict[int, LoadedModel] = {}
        self.ocm = (
            Ocm(arguments.ocm_alloc_mode, arguments.ocm_page_size) if isinstance(arguments, Accelerator) else None
        )
        self.counters = dict.fromkeys(DEVICE_COUNTERS, 0)
        self._capacity = 0
        self._slots = Slots(MAX_MRVL_LAYERS)
        self._device_id, self._arguments, self._faults, self._queue_pairs = device_id, arguments, faults, queue_pairs

    def get(self, model_id: int) -> LoadedModel:
        model = self.models.get(integer("model_id", model_id, 0, MAX_MODELS - 1))
        if model is None:
            raise invalid(f"No model with the id {model_id} is loaded.")
        return model

    def in_order(self) -> list[LoadedModel]:
        return [model for _, model in sorted(self.models.copy().items())]

    def check_settled(self) -> None:
        for model in self.in_order():
            _check_settled(model)

    def reset(self, capacity: int) -> None:
        """Drop every model. No op may be running."""
        for model in self.models.values():
            for layer in model.mrvl_layers:
                self._release(layer)
            model.slots.close()
        self.models.clear()
        self.counters.update(dict.fromkeys(DEVICE_COUNTERS, 0))
        self._capacity = capacity

    def load(self, source: Source | Contents) -> int:
        if not isinstance(source, Contents):
            members = loading.unpack(source, has_accelerator=self.ocm is not None)
        with self.lock:
            model_id = next((free for free in range(self._capacity) if free not in self.models), None)
            if model_id is None:
                raise DriverError(errno.ENOMEM, f"The device is configured for {self._capacity} model(s), all loaded.")
            contents = source if isinstance(source, Contents) else loading.parse(members)
            alignment = self._arguments.info().align_size
            self.models[model_id] = loading.load(contents, model_id, self._device_id, alignment, self._slots, self.ocm)
            self.counters["nb_models_loaded"] += 1
            return model_id

    def unload(self, model_id: int) -> None:
        with self.lock:
            model = self.get(model_id)
            _check_stopped(model)
            del self.models[model_id]
            model.slots.close()
            self.counters["nb_models_unloaded"] += 1

    def start(self, model_id: int) -> int:
        with self._changing(model_id) as model:
            if model.state == ModelState.STARTED:
                return 1
            with contextlib.ExitStack() as undo:
                for layer in model.mrvl_layers:
                    self._start_layer(model, layer, undo)
                undo.pop_all()
            with self.lock:
                model.state, model.runnable = ModelState.STARTED, True
                self.counters["nb_models_started"] += 1
            return 0

    def stop(self, model_id: int) -> int:
        with self._changing(model_id) as model:
            if model.state != ModelState.STARTED:
                return 1
            with contextlib.ExitStack() as locks:
                for queue_pair in list(self._queue_pairs.values()):
                    if not queue_pair.is_working_on(model):
                        locks.enter_context(queue_pair.enqueuing)
                    if queue_pair.is_working_on(model):
                        raise DriverError(errno.EBUSY, f"Model {model_id} has ops that are not finished.")
                model.runnable = False
            for layer in model.mrvl_layers:
                if layer.state != ModelState.LOADED:
                    self._stop_layer(model, layer)
            with self.lock:
                model.state = ModelState.LOADED
                self.counters["nb_models_stopped"] += 1
            return 0

    def update_params(self, model_id: int, weights: bytes) -> None:
        with self.lock:
            model = self.get(model_id)
            if not model.packed:
                raise DriverError(errno.ENOTSUP, "Only a model that is one MRVL layer has weights to replace.")
            [layer] = model.mrvl_layers
            if layer.state == ModelState.UNKNOWN:
                raise DriverError(errno.EPERM, f"Layer '{layer.name}' is in an unknown state.")
            _check_stopped(model)
            binary = layer.binary.with_weights(weights)
            if model.executor is not None:
                if binary.layer is None:
                    raise DriverError(errno.ENOTSUP, "The model runs from a description; Marvell's weights are closed.")
                # The first executor goes on holding the layer's slot.
                with loading.with_errno(errno.EINVAL):
                    model.executor = Executor(loading.parse({LAYER_BINARY: bytes(binary.raw)}))
                model.steps.clear()
            layer.binary = binary

    @contextlib.contextmanager
    def _changing(self, model_id: int) -> Iterator[LoadedModel]:
        with self.lock:
            model = self.get(model_id)
            _check_settled(model)
            model.changing = True
        try:
            yield model
        finally:
            model.changing = False

    def _start_layer(self, model: LoadedModel, layer: MrvlLayer, undo: contextlib.ExitStack) -> None:
        assert self.ocm is not None
        with self.lock:
            layer.reservation = self.ocm.reserve(layer.demand)
            layer.state = ModelState.JOB_ACTIVE
        undo.callback(self._roll_back, model, layer)
        self._faults.run("start", model.info.model_id, layer.name)
        layer.state = ModelState.STARTED
        if self._arguments.cache_model_data and model.executor is not None:
            model.warm_up(layer)

    def _stop_layer(self, model: LoadedModel, layer: MrvlLayer) -> None:
        self._release(layer)
        layer.state = ModelState.JOB_ACTIVE
        try:
            self._faults.run("stop", model.info.model_id, layer.name)
        except BaseException:
            layer.state = ModelState.UNKNOWN
            raise
        layer.state = ModelState.LOADED

    def _roll_back(self, model: LoadedModel, layer: MrvlLayer) -> None:
        with contextlib.suppress(DriverError):  # The caller is told why the start failed.
            self._stop_layer(model, layer)

    def _release(self, layer: MrvlLayer) -> None:
        with self.lock:
            if self.ocm and layer.reservation:
                self.ocm.release(layer.reservation)
            layer.reservation = None


def _check_settled(model: LoadedModel) -> None:
    if model.changing:
        raise DriverError(errno.EBUSY, f"Model {model.info.model_id} is being started or stopped.")


def _check_stopped(model: LoadedModel) -> None:
    _check_settled(model)
    if model.state != ModelState.LOADED:
        raise DriverError(errno.EBUSY, f"Model {model.info.model_id} is started; stop it first.")
