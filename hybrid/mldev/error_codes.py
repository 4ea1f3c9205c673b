"""The error code of an op, `type | subcode << 4`, and its text."""

from tvm_ext.plan import Status

_TYPES = ("NO_ERROR", "FW_NON_FATAL", "HW_NON_FATAL", "HW_FATAL", "HW_WARNING", "DRIVER_ERROR", "UNKNOWN_ERROR")
_FIRMWARE = (
    "NO ERROR",
    "UNLOAD MODEL ID NOT FOUND",
    "LOAD LUT OVERFLOW",
    "MODEL ID IN USE",
    "INVALID TILEMASK",
    "RUN LUT OVERFLOW",
    "RUN MODEL ID NOT FOUND",
    "COMMAND NOT SUPPORTED",
    "DDR ADDRESS OUT OF RANGE",
    "INVALID BATCHES",
    "INSSYNC TIMEOUT",
)
_DRIVER = ("NO ERROR", "UNKNOWN ERROR", "FW EXCEPTION", "UNKNOWN FIRMWARE ERROR")
_SUBCODES = {"FW_NON_FATAL": _FIRMWARE, "HW_NON_FATAL": _FIRMWARE, "DRIVER_ERROR": _DRIVER}

DRIVER_ERROR = 0x15
"""A time-out, or a failure on the host."""
NOT_STARTED = 0x61
NOT_SUPPORTED = 0x71
OUT_OF_RANGE = 0x81
INVALID_BATCHES = 0x91
FAILURES = int(Status.BAD_INDEX | Status.FAILED)
"""The kernels' status bits that fail an op. Overflow in fp16 leaves infinities, as it would on hardware."""


def of_status(status: int) -> int:
    """The code of a job whose kernels failed."""
    return OUT_OF_RANGE if status & Status.BAD_INDEX else DRIVER_ERROR


def message(errcode: int, cause: str = "") -> str:
    """`TYPE` or `TYPE : SUBCODE`, then the cause if one is known."""
    parts = [_TYPES[min(errcode & 0xF, len(_TYPES) - 1)]]
    if texts := _SUBCODES.get(parts[0]):
        subcode = errcode >> 4
        parts.append(texts[subcode] if subcode < len(texts) else "UNKNOWN ERROR")
    return " : ".join([*parts, cause] if cause else parts)
