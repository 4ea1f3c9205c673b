"""The four tests of DPDK's `dpdk-test-mldev`, which `hybrid test-mldev` runs."""

from collections.abc import Callable

from hybrid.mldev import Device
from hybrid.mldev.tool import inference, life_cycles, report
from hybrid.mldev.tool.records import Failure, Options

TESTS: dict[str, Callable[[Device, Options], None]] = {
    "device_ops": life_cycles.device_ops,
    "model_ops": life_cycles.model_ops,
    "inference_ordered": inference.ordered,
    "inference_interleave": inference.interleaved,
}


def run(device: Device, options: Options) -> bool:
    """Run one test, close the device and print the result. Returns False if the test failed."""
    try:
        with device:
            if options.test.startswith("inference") and (excess := _beyond_limits(device, options)):
                report.error("cap_check", excess)
                report.result("Unsupported")
                return True
            device.configure(options.socket_id, device.info_get().max_models, options.queue_pairs)
            TESTS[options.test](device, options)
    except (Failure, OSError) as error:
        report.error(options.test, str(error))
        report.result("Failed")
        return False
    report.result("Success")
    return True


def _beyond_limits(device: Device, options: Options) -> str:
    info = device.info_get()
    for what, wanted, limit in (
        ("queue pairs", options.queue_pairs, info.max_queue_pairs),
        ("descriptors in a queue", options.queue_size, info.max_desc),
        ("models", len(options.filelist), info.max_models),
    ):
        if wanted > limit:
            return f"The device takes {limit} {what}, not {wanted}."
    return ""
