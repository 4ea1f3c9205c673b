import _thread
import io
import itertools
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid
from hybrid.graph import Tensor, ops
from hybrid.runtime import progress
from tests.support import networks

SAMPLES = np.arange(4 * 3001, dtype=np.float32).reshape(-1, 4)


def reusing_one_buffer():
    buffer = np.empty((1, 4), np.float32)
    for sample in SAMPLES:
        buffer[0] = sample
        yield buffer


FORMS = {
    "batch axis replaced": lambda: SAMPLES,
    "one more axis": lambda: SAMPLES[:, None],
    "a dict": lambda: {"x": SAMPLES},
    "float64, by columns": lambda: np.asfortranarray(SAMPLES, np.float64),
    "a list": lambda: list(SAMPLES),
    "dicts": lambda: ({"x": sample[None]} for sample in SAMPLES),
    "a generator that reuses its buffer": reusing_one_buffer,
}


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("samples", FORMS.values(), ids=FORMS)
def test_every_form_of_samples_gives_all_results_in_order(samples, threads):
    assert_array_equal(networks.affine(threads=threads).map(samples()), (SAMPLES + 1) * 2, strict=True)


@pytest.mark.parametrize("samples", [SAMPLES[:0], []], ids=["array", "list"])
def test_no_samples_give_no_results(affine, samples):
    assert affine.map(samples).shape == (0, 4)


def test_only_a_batch_axis_of_one_is_replaced():
    model, inputs = networks.echo(), networks.echo_inputs()
    results = model.map([inputs] * 7)
    assert [result.shape for result in results] == [(7, 5), (7, 3), (7, 2, 2)]
    for result, single in zip(results, model(*inputs), strict=True):
        assert_array_equal(result[6].ravel(), single.ravel(), strict=True)


@pytest.mark.parametrize("position", [0, 1, 500, 999])
def test_one_sample_that_overflows_is_reported_whichever_thread_meets_it(position):
    samples = np.ones((1000, 2), np.float32)
    samples[position] = 1e6
    with pytest.raises(hybrid.Error, match="overflows"):
        networks.running_total(threads=2).map(samples)


def test_a_wrong_sample_is_refused(affine):
    with pytest.raises(hybrid.Error, match=r"expects float32\[1, 4\], got float32\[3\]"):
        affine.map([SAMPLES[0], SAMPLES[0], SAMPLES[0, :3]])


def test_an_iterable_is_never_held_whole():
    x, y = Tensor("x", (1, 100_000), "float32"), Tensor("y", (1, 1), "float32")
    model = networks.model_of([x], [y], [networks.layer_of("max", "llvm", ops.Reduce("max", (1,)), [x], y)], threads=2)
    tracemalloc.start()
    try:
        results = model.map(np.full((1, 100_000), i, np.float32) for i in range(1000))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results.ravel().tolist() == list(range(1000))
    assert peak_bytes < 1000 * x.size_bytes / 10


@pytest.mark.parametrize("endless", [np.broadcast_to(SAMPLES[0], (10**8, 4)), itertools.repeat(SAMPLES[0])], ids=type)
def test_ctrl_c_ends_a_long_map_and_its_threads(endless):
    model, before = networks.affine(threads=2), threading.active_count()
    timer = threading.Timer(0.1, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.map(endless)
    timer.join()
    assert threading.active_count() == before
    assert_array_equal(model.map(SAMPLES), (SAMPLES + 1) * 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_drawn_on_a_terminal_only(affine, monkeypatch, is_terminal):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    affine.map(SAMPLES)
    assert ("/3001" in screen.getvalue()) == is_terminal
