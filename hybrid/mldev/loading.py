"""From a model's bytes to a `LoadedModel`, with the driver's checks in the driver's order."""

import contextlib
import errno
from collections.abc import Iterator, Mapping

from hybrid.accelerator.device import CallbackTable
from hybrid.accelerator.device import Device as Slots
from hybrid.accelerator.ocm import Ocm
from hybrid.archive import container, layer_metadata, reading
from hybrid.archive.container import GRAPH, LAYER_BINARY, LIBRARY, PARAMS
from hybrid.archive.contents import Contents, OpaqueLayer
from hybrid.archive.driver_error import DriverError
from hybrid.mldev import model_info
from hybrid.mldev.arguments import MAX_LAYERS
from hybrid.mldev.checks import invalid
from hybrid.mldev.model import LlvmLayer, LoadedModel, MrvlLayer
from hybrid.runtime.executor import Executor
from hybrid.runtime.opening import with_linked_parameters
from tvm_ext.errors import Error
from tvm_ext.formats.graph_json import read_graph


@contextlib.contextmanager
def with_errno(code: int) -> Iterator[None]:
    """Give an errno to the refusals that have none."""
    try:
        yield
    except DriverError:
        raise
    except Error as error:
        raise DriverError(code, str(error)) from error
    except MemoryError as error:
        raise DriverError(errno.ENOMEM, "There is not enough memory for the model.") from error


def unpack(source: container.Source, *, has_accelerator: bool) -> Mapping[str, bytes]:
    """The members of a TVM archive, or an intact layer binary. They are copies."""
    with with_errno(errno.EINVAL):
        members = container.read_members(source, exact=True)
    if LAYER_BINARY in members:
        layer_metadata.check_integrity(memoryview(members[LAYER_BINARY]))
        if not has_accelerator:
            raise DriverError(errno.ENOTSUP, "ml_mvtvm has no accelerator, so it cannot take an MRVL layer binary.")
    elif missing := [name for name in (LIBRARY, GRAPH, PARAMS) if name not in members]:
        raise invalid(f"The driver takes an MRVL layer binary or an archive, and found no member {missing[0]}.")
    return members


def parse(members: Mapping[str, bytes]) -> Contents:
    with with_errno(errno.EINVAL):
        for node in read_graph(members[GRAPH]).nodes if GRAPH in members else ():
            if node.attrs.get("Compiler", "mrvl") not in ("mrvl", "MRVL"):
                raise invalid(f"Layer '{node.name}' is from the compiler '{node.attrs['Compiler']}', not 'mrvl'.")
        return with_linked_parameters(reading.from_members(members))


def load(
    contents: Contents, model_id: int, device_id: int, alignment: int, slots: Slots, ocm: Ocm | None
) -> LoadedModel:
    """Open a model. If that fails, it holds no slot."""
    names = _check_layers(contents, has_accelerator=ocm is not None)
    with with_errno(errno.ENOTSUP):
        info = model_info.describe(contents, model_id, device_id)
    binaries = [contents.binaries[name] for name in names]
    if slots.max_layers is not None and len(slots.slots) + len(names) > slots.max_layers:
        free = slots.max_layers - len(slots.slots)
        raise DriverError(errno.ENOSPC, f"The model has {len(names)} MRVL layers, and {free} slots are free.")
    demands = dict(zip(names, ocm.demands([binary.metadata for binary in binaries]) if ocm else (), strict=True))
    with contextlib.ExitStack() as held, with_errno(errno.ENOTSUP):
        if any(isinstance(layer, OpaqueLayer) and layer.kind == "mrvl" for layer in contents.network.layers):
            executor, indices, callbacks = None, {}, CallbackTable(slots, names)
            for name, binary in zip(names, binaries, strict=True):
                indices[name] = callbacks.glow_layer_load(name, binary)
                held.callback(callbacks.glow_layer_unload, name)
        else:
            executor = Executor(contents, device=slots)
            held.callback(executor.close)
            indices = {name: executor.layers[name].index for name in names}
        layers: list[MrvlLayer | LlvmLayer] = [
            MrvlLayer(position, layer.name, contents.binaries[layer.name], demands[layer.name], indices[layer.name])
            if layer.kind == "mrvl"
            else LlvmLayer(position, layer.name, layer.inputs, layer.outputs)
            for position, layer in enumerate(contents.layers)
        ]
        return LoadedModel(info, contents, layers, executor, alignment, held.pop_all())


def _check_layers(contents: Contents, *, has_accelerator: bool) -> list[str]:
    """The names of the MRVL layers."""
    layers = contents.network.layers
    if len(layers) > MAX_LAYERS:
        raise DriverError(errno.ENOTSUP, f"The model has {len(layers)} layers; the driver takes {MAX_LAYERS}.")
    if not layers:
        raise invalid("The model has no layers.")
    names = [layer.name for layer in layers if layer.kind == "mrvl"]
    if names and not has_accelerator:
        raise DriverError(errno.ENOTSUP, f"ml_mvtvm has no accelerator for the MRVL layer '{names[0]}'.")
    for name in names:
        if name not in contents.binaries:
            raise invalid(contents.refusal or f"Layer '{name}' has no binary.")
        contents.binaries[name].check_driver_limits()
    return names
