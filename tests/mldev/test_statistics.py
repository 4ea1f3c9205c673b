from errno import EINVAL

import pytest

from hybrid.mldev import Fault, Stats, XstatsMode
from hybrid.mldev.latency import FIGURES, Latency
from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import fails, finish, model, run_one, running, xstats

DEVICE, MODEL = XstatsMode.DEVICE, XstatsMode.MODEL


def test_stats_are_summed_over_queue_pairs_and_reset_alone(device):
    model_id = running(device, "dense")
    device.fault_inject(Fault(errcode=3))
    for qp_id in 0, 1:
        finish(device, [device.op_alloc(model_id) for _ in range(3)], qp_id)
    assert device.stats_get() == Stats(enqueued_count=6, dequeued_count=5, enqueue_err_count=0, dequeue_err_count=1)
    device.stop()
    device.queue_pair_setup(0, 4)
    assert device.stats_get() == Stats(3, 3, 0, 0)
    before = xstats(device), xstats(device, model_id)
    device.stats_reset()
    assert (device.stats_get(), xstats(device), xstats(device, model_id)) == (Stats(), *before)


def test_the_device_counts_successful_calls_and_never_resets(device):
    device.model_unload(device.model_load(model("dense")))
    device.model_start(running(device, "dense"))
    device.xstats_reset(DEVICE)
    device.xstats_reset(DEVICE, stat_ids=[0, 3])
    names = ["nb_models_loaded", "nb_models_unloaded", "nb_models_started", "nb_models_stopped"]
    assert device.xstats_names_get(DEVICE) == list(enumerate(names))
    assert device.xstats_get(DEVICE) == [2, 1, 1, 0]
    with fails(EINVAL):
        device.xstats_reset(DEVICE, stat_ids=[4])


def test_names_and_ids_of_each_kind_of_model(device):
    def triple(first, owner, clock):
        return [(first + k, f"{owner}-{figure}-{clock}-Latency-ns") for k, figure in enumerate(["Avg", "Min", "Max"])]

    def layer(first, owner):
        return triple(first, owner, "HW") + triple(first + 3, owner, "FW")

    for source in marvell_binary(name="net"), model("host"), model("mixed"):
        device.model_load(source)
    first, _, last = (each.name for each in model("mixed").layers)
    assert device.xstats_names_get(MODEL, 0) == layer(7, "net")
    assert device.xstats_names_get(MODEL, 1) == triple(3079, "tvm_model_1", "RT")
    assert device.xstats_names_get(MODEL, 2) == triple(6154, "tvm_model_2", "RT") + layer(6157, first) + layer(
        6169, last
    )
    for given in (2, 0), (MODEL, 3), (MODEL, -1):
        with fails(EINVAL):
            device.xstats_names_get(*given)


@pytest.mark.parametrize("kind", ["dense", "mixed", "host"])
def test_runs_are_timed(device, kind):
    model_id = running(device, kind)
    finish(device, [device.op_alloc(model_id) for _ in range(5)])
    values = device.xstats_get(MODEL, model_id)
    assert values and all(0 < low <= mean <= high for mean, low, high in zip(*[iter(values)] * 3, strict=True))


def test_a_queued_job_counts_at_dequeue(device):
    model_id = running(device, "dense")
    device.enqueue_burst(0, [device.op_alloc(model_id)])
    device.stop()
    assert not any(device.xstats_get(MODEL, model_id))
    device.dequeue_burst(0, 1)
    assert all(device.xstats_get(MODEL, model_id))


def test_values_come_in_request_order_without_foreign_ids(device):
    for _ in range(2):
        model_id = running(device, "dense")
        finish(device, [device.op_alloc(model_id, batches) for batches in (1, 256)])
    values = device.xstats_get(MODEL, 0)
    assert device.xstats_get(MODEL, 0, [9, 0, 3082, 8, 5]) == [values[2], values[1]]
    assert device.xstats_get(DEVICE, -1, [7, 1, 0]) == [0, 2]
    assert device.xstats_by_name_get(device.xstats_names_get(MODEL, 1)[2].name) == (9, values[2])
    assert device.xstats_by_name_get("nb_models_started") == (2, 2)
    with fails(EINVAL):
        device.xstats_by_name_get("nb_models")


def test_reset_takes_one_model_or_all_and_refuses_foreign_ids(device):
    for _ in range(3):
        run_one(device, running(device, "dense"))
    with fails(EINVAL):
        device.xstats_reset(MODEL, 0, [7, 3082])
    device.xstats_reset(MODEL, 0, [8, 10])
    device.xstats_reset(MODEL, 1, [])
    filled = [[bool(value) for value in device.xstats_get(MODEL, each)] for each in range(3)]
    assert filled == [[True, False, True, False, False, False], [False] * 6, [True] * 6]
    device.xstats_reset(MODEL, -1)
    assert not any(device.xstats_get(MODEL, 0) + device.xstats_get(MODEL, 2))


def test_averages_round_down_and_extremes_restart_alone():
    latency = Latency()
    for time_ns in [10] * 999 + [1, 500]:
        latency.add(time_ns)
    assert list(map(latency.read, FIGURES)) == [10, 1, 500]
    latency.reset("Min")
    assert list(map(latency.read, FIGURES)) == [10, 0, 500]
    latency.reset("Max")
    latency.add(7)
    assert list(map(latency.read, FIGURES)) == [10, 7, 7]
    latency.reset("Avg")
    assert list(map(latency.read, FIGURES)) == [0, 0, 0]
