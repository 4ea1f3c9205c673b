"""The two drivers, their device arguments and their limits."""

from typing import Annotated, Literal

import msgspec

from hybrid.accelerator.ocm import Mode
from hybrid.archive.layer_metadata import MAX_TENSORS
from hybrid.mldev.checks import U16_MAX, invalid
from hybrid.mldev.records import DeviceInfo

MAX_MODELS = 16
MAX_DESC = 1024
MAX_LAYERS = 512
MAX_DIMS = 8
MAX_MRVL_LAYERS = 255
"""Over all the models of a device."""


class Arguments(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cache_model_data: Literal[0, 1] = 1
    """Whether starting an MRVL layer runs it once on zeros."""


class Accelerator(Arguments, frozen=True):
    """`ml_cn10k`. The firmware's three arguments are accepted and have no effect."""

    fw_path: Annotated[str, msgspec.Meta(min_length=1)] = "/lib/firmware/mlip-fw.bin"
    enable_dpe_warnings: Literal[0, 1] = 1
    report_dpe_warnings: Literal[0, 1] = 0
    ocm_alloc_mode: Mode = "lowest"
    ocm_page_size: Literal[1024, 2048, 4096, 8192, 16384] = 16384
    hw_queue_lock: Literal[0, 1] = 1

    def info(self) -> DeviceInfo:
        return DeviceInfo("ml_cn10k", MAX_MODELS, 16 if self.hw_queue_lock else 1, MAX_DESC, MAX_TENSORS, 1, 128)


class Virtual(Arguments, frozen=True):
    """`ml_mvtvm`, which has only the CPU."""

    max_qps: Annotated[int, msgspec.Meta(ge=0)] = 32

    def info(self) -> DeviceInfo:
        return DeviceInfo("ml_mvtvm", MAX_MODELS, min(self.max_qps, U16_MAX), MAX_DESC, MAX_TENSORS, 1, 64)


DRIVERS: dict[str, type[Accelerator | Virtual]] = {"ml_cn10k": Accelerator, "ml_mvtvm": Virtual}


def parse(driver: str, text: str) -> Accelerator | Virtual:
    """A driver's arguments from `key=value` pairs joined by commas."""
    if not isinstance(driver, str) or driver not in DRIVERS:
        raise invalid(f"driver must be one of {', '.join(DRIVERS)}, got {driver!r}.")
    if not isinstance(text, str):
        raise invalid(f"Device arguments are a string of key=value pairs, got {type(text).__name__}.")
    kind = DRIVERS[driver]
    pairs = (pair.partition("=") for pair in text.split(",") if pair.strip())
    try:
        return msgspec.convert({key.strip(): value.strip() for key, _, value in pairs}, kind, strict=False)
    except msgspec.ValidationError as error:
        keys = ", ".join(kind.__struct_fields__)
        raise invalid(f"Bad device arguments {text!r}: {error}. The keys of {driver} are {keys}.") from error
