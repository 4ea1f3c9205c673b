"""The tests `inference_ordered` and `inference_interleave`."""

from collections.abc import Sequence

from hybrid.mldev import Device
from hybrid.mldev.tool import life_cycles, report, traffic
from hybrid.mldev.tool.records import Failure, Options, Totals
from hybrid.mldev.tool.workload import Workload


def ordered(device: Device, options: Options) -> None:
    life_cycles.start(device, options.queue_size)
    for files in options.filelist:
        workload = Workload(device, files, options)
        totals = _run(device, [workload], options)
        if options.stats:
            report.timing(totals)
    if options.stats:
        report.device_stats(device)


def interleaved(device: Device, options: Options) -> None:
    life_cycles.start(device, options.queue_size)
    totals = _run(device, [Workload(device, files, options) for files in options.filelist], options)
    if options.stats:
        report.device_stats(device)
        report.timing(totals)


def _run(device: Device, workloads: Sequence[Workload], options: Options) -> Totals:
    """Run the models together, validate them, print their statistics, and stop and unload them."""
    totals = traffic.run(device, workloads, options)
    if totals.failures:
        raise Failure(f"{totals.failures} of {totals.inferences} ops failed.")
    if wrong := sum(not workload.validate() for workload in workloads):
        raise Failure(f"{wrong} model(s) failed validation.")
    for workload in workloads:
        if options.stats:
            report.model_stats(device, workload.model_id)
        workload.finish()
    return totals
