"""Bare MRVL layer binaries, which a device loads as models of their own."""

from hybrid.archive.layer_binary import LayerBinary
from hybrid.mldev.checks import invalid
from hybrid.runtime.model import Model


def export_layer(model: Model, name: str | None = None) -> bytes:
    """The binary of one of a model's MRVL layers. `name` is needed if it has several."""
    return bytes(_binary(model, name).raw)


def export_weights(model: Model, name: str | None = None) -> bytes:
    """The WB section of that binary, as `model_params_update` takes it."""
    return bytes(_binary(model, name).weights)


def _binary(model: Model, name: str | None) -> LayerBinary:
    if not isinstance(model, Model):
        raise invalid(f"Expected a Model from hybrid.compile or hybrid.load, got {type(model).__name__}.")
    binaries = model.contents.binaries
    if name is None and len(binaries) == 1:
        [name] = binaries
    if name is None or name not in binaries:
        names = ", ".join(map(repr, binaries)) or "none"
        raise invalid(f"name must be one of the model's MRVL layers ({names}), got {name!r}.")
    return binaries[name]
