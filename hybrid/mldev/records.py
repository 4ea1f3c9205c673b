"""The enums and records of the API, with the names and numbers that they have in C."""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np


class DeviceState(enum.IntEnum):
    PROBED = 0
    CONFIGURED = 1
    STARTED = 2
    CLOSED = 3


class ModelState(enum.IntEnum):
    """Of a model or of a layer. Only a layer is ever `JOB_ACTIVE`."""

    UNKNOWN = 0
    LOADED = 1
    JOB_ACTIVE = 2
    STARTED = 3


class ModelType(enum.IntEnum):
    UNKNOWN = 0
    INVALID = 1
    GLOW = 2
    TVM = 3


class ModelSubtype(enum.IntEnum):
    GLOW_MRVL = 0
    """A bare MRVL layer binary."""
    TVM_MRVL = 1
    """An archive whose only layer is an MRVL layer."""
    TVM_LLVM = 2
    TVM_HYBRID = 3


class LayerType(enum.IntEnum):
    UNKNOWN = 0
    MRVL = 1
    LLVM = 2


class IoLayout(enum.IntEnum):
    PACKED = 0
    """One buffer each way, with the tensors back to back."""
    SPLIT = 1
    """One buffer for each tensor."""


class IoType(enum.IntEnum):
    UNKNOWN = 0
    INT8 = 1
    UINT8 = 2
    INT16 = 3
    UINT16 = 4
    INT32 = 5
    UINT32 = 6
    INT64 = 7
    UINT64 = 8
    FP8 = 9
    FP16 = 10
    FP32 = 11
    BFLOAT16 = 12

    @classmethod
    def of(cls, dtype: str) -> "IoType":
        """The code for NumPy's name of a type."""
        return cls.__members__.get(dtype.upper()) or _FLOAT_TYPES.get(dtype, cls.UNKNOWN)


_FLOAT_TYPES = {"float16": IoType.FP16, "float32": IoType.FP32}


class OpStatus(enum.IntEnum):
    SUCCESS = 0
    NOT_PROCESSED = 1
    ERROR = 2


class XstatsMode(enum.IntEnum):
    DEVICE = 0
    MODEL = 1


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    driver_name: str
    max_models: int
    max_queue_pairs: int
    max_desc: int
    max_io: int
    max_segments: int
    align_size: int


@dataclasses.dataclass(frozen=True)
class IoInfo:
    """One tensor of one record, as an op's buffers hold it. real = scale * (q - zero_point)."""

    name: str
    nb_dims: int
    shape: tuple[int, ...]
    type: IoType
    nb_elements: int
    size: int
    """In bytes."""
    scale: float
    zero_point: int
    dtype: np.dtype
    """`type`, for NumPy."""
    dequantized_dtype: np.dtype
    """What `io_quantize` takes, or `io_dequantize` gives."""


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    name: str
    version: str
    model_id: int
    device_id: int
    type: ModelType
    subtype: ModelSubtype
    io_layout: IoLayout
    min_batches: int
    """The samples in one record."""
    max_batches: int
    nb_inputs: int
    input_info: tuple[IoInfo, ...]
    nb_outputs: int
    output_info: tuple[IoInfo, ...]
    wb_size: int


@dataclasses.dataclass(frozen=True)
class Stats:
    enqueued_count: int = 0
    dequeued_count: int = 0
    """Successful ops only."""
    enqueue_err_count: int = 0
    dequeue_err_count: int = 0


class XstatsMap(NamedTuple):
    id: int
    name: str


class XstatsValue(NamedTuple):
    id: int
    value: int


class OpError(NamedTuple):
    errcode: int
    message: str
