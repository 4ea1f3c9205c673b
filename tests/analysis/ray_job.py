"""Maps the digits on a local Ray, and kills a worker part-way. test_ray.py runs it where there is only loopback."""

import os
import pathlib
import signal
import socket

import numpy as np
import ray
import ray.data

import hybrid
import hybrid.demo
import hybrid.ray

FOLDER = pathlib.Path.cwd()
CALLS_BEFORE_DEATH = 300


def dying_quantize(layer, tensors, qbuffer):
    """Logs each call's process. The worker that makes the 300th call kills itself, once."""
    with (FOLDER / "calls").open("a") as log:
        log.write(f"{os.getpid():>9}\n")
        due = log.tell() >= 10 * CALLS_BEFORE_DEATH
    if due and not (FOLDER / "killed").exists():
        (FOLDER / "killed").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    layer.quantize(tensors, qbuffer)


def scores_in_order(model, dataset):
    results = hybrid.ray.map_dataset(model, dataset, columns={"image": "pixels"}, workers=1, batch_size=45)
    rows = sorted(results.take_all(), key=lambda row: row["id"])
    assert set(rows[0]) == {"id", "scores"}
    return np.stack([row["scores"] for row in rows])


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    ray.init(address="local", include_dashboard=False, resources={"TPU": 0}, num_cpus=2, object_store_memory=100 << 20)
    try:
        rows = [{"id": i, "pixels": image} for i, image in enumerate(hybrid.demo.samples()[0])]
        dataset = ray.data.from_items(rows, override_num_blocks=8)
        model = hybrid.compile(hybrid.demo.MODEL)
        np.save("plain.npy", scores_in_order(model, dataset))
        model.register(quantize=dying_quantize)
        np.save("interrupted.npy", scores_in_order(model, dataset))
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
