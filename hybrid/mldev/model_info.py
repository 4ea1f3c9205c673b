"""A model's kind and tensors as the driver reports them, and the driver's limits on both."""

import dataclasses
import errno
import math
from collections.abc import Sequence

import numpy as np

from hybrid.archive.contents import Contents
from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import MAX_BATCH
from hybrid.archive.layer_metadata import MAX_TENSORS
from hybrid.archive.records import TensorInfo
from hybrid.graph import limits
from hybrid.mldev.arguments import MAX_DIMS
from hybrid.mldev.records import IoInfo, IoLayout, IoType, ModelInfo, ModelSubtype, ModelType

MAX_NAME_BYTES = 127


def subtype(contents: Contents) -> ModelSubtype:
    network = contents.network
    kinds = [layer.kind for layer in network.layers]
    if contents.bare:
        return ModelSubtype.GLOW_MRVL
    if "mrvl" not in kinds:
        return ModelSubtype.TVM_LLVM
    # The graph executor can be bypassed only if it has nothing to do, such as passing an input on or feeding state.
    layer = network.layers[0]
    whole = set(layer.inputs) == set(network.inputs) and sorted(layer.outputs, key=id) == sorted(
        network.outputs, key=id
    )
    return ModelSubtype.TVM_MRVL if len(kinds) == 1 and whole and not network.state else ModelSubtype.TVM_HYBRID


def describe(contents: Contents, model_id: int, device_id: int) -> ModelInfo:
    kind = subtype(contents)
    name = f"tvm_model_{model_id}"
    if kind in (ModelSubtype.GLOW_MRVL, ModelSubtype.TVM_MRVL):
        [layer] = contents.layers
        metadata = contents.binaries[layer.name].metadata
        name = metadata.name if contents.bare else name
        layout, version, wb_size = IoLayout.PACKED, metadata.version, metadata.wb_size_bytes
        batches = metadata.batch_size, max(metadata.batch_size, MAX_BATCH // metadata.batch_size)
        inputs, outputs = _side("input", layer.inputs), _side("output", _packed_outputs(contents))
    else:
        layout, version, wb_size, batches = IoLayout.SPLIT, "0.0.0.0", 0, (1, 1)
        inputs, outputs = _side("input", contents.inputs), _side("output", contents.outputs)
    return ModelInfo(
        name=name,
        version=version,
        model_id=model_id,
        device_id=device_id,
        type=ModelType.GLOW if contents.bare else ModelType.TVM,
        subtype=kind,
        io_layout=layout,
        min_batches=batches[0],
        max_batches=batches[1],
        nb_inputs=len(inputs),
        input_info=inputs,
        nb_outputs=len(outputs),
        output_info=outputs,
        wb_size=wb_size,
    )


def _packed_outputs(contents: Contents) -> Sequence[TensorInfo]:
    """The one layer's outputs under the model's names for them. Closed code has only what its metadata says."""
    [layer], network = contents.layers, contents.network
    if layer.graph is None:
        return layer.outputs
    names = dict(zip(network.outputs, network.output_names, strict=True))
    pairs = zip(layer.outputs, network.layers[0].outputs, strict=True)
    return [dataclasses.replace(info, name=names[tensor]) for info, tensor in pairs]


def _side(side: str, tensors: Sequence[TensorInfo]) -> tuple[IoInfo, ...]:
    if len(tensors) > MAX_TENSORS:
        raise DriverError(errno.ENOTSUP, f"The model has {len(tensors)} {side}s; the driver takes {MAX_TENSORS}.")
    return tuple(map(_io_info, tensors))


def _io_info(tensor: TensorInfo) -> IoInfo:
    name, dtype = tensor.name, tensor.qtype or tensor.dtype
    if len(tensor.shape) > MAX_DIMS:
        raise DriverError(errno.ENOTSUP, f"Tensor '{name}' has {len(tensor.shape)} dims; the driver takes {MAX_DIMS}.")
    if IoType.of(dtype) == IoType.UNKNOWN:
        raise DriverError(errno.ENOTSUP, f"Tensor '{name}' is {dtype}, for which the API has no type.")
    limits.check_shape(name, tensor.shape, np.dtype(tensor.dtype).itemsize)
    elements = math.prod(tensor.shape)
    return IoInfo(
        name=name.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore"),
        nb_dims=len(tensor.shape),
        shape=tensor.shape,
        type=IoType.of(dtype),
        nb_elements=elements,
        size=elements * np.dtype(dtype).itemsize,
        scale=1.0 if tensor.scale is None else tensor.scale,
        zero_point=tensor.zero_point or 0,
        dtype=np.dtype(dtype),
        dequantized_dtype=np.dtype(tensor.dtype),
    )
