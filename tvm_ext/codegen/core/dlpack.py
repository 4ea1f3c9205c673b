"""DLPack's description of a tensor."""

from tvm_ext.codegen.core.language import Int32, Record, UInt8, UInt16, Words, record


@record
class DLTensor(Record):
    data: int
    device_type: Int32
    device_id: Int32
    ndim: Int32
    code: UInt8
    bits: UInt8
    lanes: UInt16
    shape: Words
    strides: Words
    byte_offset: int


def first_element(tensor: DLTensor) -> int:
    return tensor.data + tensor.byte_offset
