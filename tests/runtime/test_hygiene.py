import gc
import weakref

import numpy as np
import onnx

from benchmarks import leaks
from tests.support import networks
from tests.support.archives import in_new_process
from tests.support.chains import chain


def test_loading_and_calling_leave_nothing_behind(affine, tmp_path):
    affine.save(tmp_path / "model.tar")
    for grown in leaks.measure(tmp_path / "model.tar", cycles=60, calls=20_000).values():
        assert not leaks.is_leak(grown), grown


def test_the_check_for_leaks_sees_one(affine):
    kept = []
    assert leaks.is_leak(leaks.growth(lambda: kept.append(affine.reopened(affine.contents)), 20))


def test_a_dropped_model_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        model = networks.affine()
        model.register(quantize=lambda layer, tensors, qbuffer: layer.quantize(tensors, qbuffer))
        model.map(np.zeros((9, 4), np.float32))
        model.stream()(x=np.zeros((1, 4)))
        blueprint = model.executor.recipe.blueprint
        watched = [weakref.ref(each) for each in (model, blueprint, *blueprint.programs.values())]
        del model, blueprint
        assert [reference() for reference in watched] == [None] * 4
    finally:
        gc.enable()


def test_the_process_is_left_as_it_was_found(tmp_path):
    onnx.save(chain(["Conv", "Tanh"], channels=16, size=128), tmp_path / "model.onnx")
    script = """
import ctypes, os, re, sys, time
import numpy as np

def settings():
    status = open("/proc/self/status").read()
    # Signals 32 and 33 are the C library's own, which it takes when a first thread starts.
    signals = [int(mask, 16) & ~(3 << 31) for mask in re.findall(r"Sig(?:Blk|Ign|Cgt):\\s*(\\w+)", status)]
    subnormal = np.float32(1e-38) * np.float32(0.001)
    rounding = ctypes.CDLL("libm.so.6").fegetround()
    return signals, sys.excepthook, os.sched_getaffinity(0), subnormal.tobytes(), rounding, dict(os.environ)

before = settings()
import hybrid
model = hybrid.compile(sys.argv[1], threads=2)
model.save(sys.argv[1] + ".tar")
samples = np.ones((8, 16, 128, 128), np.float32)
model.map(samples), model(samples[:1])
assert settings() == before
time.sleep(0.1)
cpu_seconds = time.process_time()
time.sleep(0.3)
print(time.process_time() - cpu_seconds)
"""
    assert float(in_new_process(script, tmp_path / "model.onnx")) < 0.02, "something spins while the model is idle"
