"""The built-in quantize and dequantize callbacks, in the language of the native core. Python never calls these."""

from tvm_ext.codegen.core.dlpack import DLTensor, first_element
from tvm_ext.codegen.core.language import Record, Words, call, record
from tvm_ext.codegen.core.libc import memcpy


@record
class PackedTensor(Record):
    offset_bytes: int
    size_bytes: int
    runner: int
    """Of the plan that converts the tensor; 0 if both sides have one type."""


@record
class Side(Record):
    """A layer's inputs or outputs. It stands for the device, model id and layer name that the driver passes."""

    tensors: int
    count: int
    run_packed: int


def quantize(side: Side, tensors: Words, qbuffer: int) -> int:
    status = 0
    for index in range(side.count):
        packed = PackedTensor.at(side.tensors, index)
        status |= _convert(side, packed, first_element(DLTensor.at(tensors[index])), qbuffer + packed.offset_bytes)
    return status


def dequantize(side: Side, qbuffer: int, tensors: Words) -> int:
    status = 0
    for index in range(side.count):
        packed = PackedTensor.at(side.tensors, index)
        status |= _convert(side, packed, qbuffer + packed.offset_bytes, first_element(DLTensor.at(tensors[index])))
    return status


def _convert(side: Side, packed: PackedTensor, source: int, destination: int) -> int:
    if packed.runner:
        return call(side.run_packed, packed.runner, source, destination)
    # The executor lays a tensor inside its qbuffer wherever it can.
    if source != destination:
        memcpy(destination, source, packed.size_bytes)
    return 0
