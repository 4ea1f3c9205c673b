"""Real TVM 0.19, in a process of its own. HYBRID_TVM19_PYTHON names a Python that has it."""

import contextlib
import json
import os
import pathlib
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


class Tvm19:
    def __init__(self, server: subprocess.Popen[str], folder: pathlib.Path) -> None:
        self._server, self._folder = server, folder

    def build(
        self, source: pathlib.Path, archive: pathlib.Path, target: str = "llvm", constants: Arrays | None = None
    ) -> None:
        self._ask("build", source, archive, target, self._save(constants) if constants else None)

    def run(self, archive: pathlib.Path, inputs: Arrays) -> list[np.ndarray]:
        self._ask("run", archive, self._save(inputs), self._folder / "outputs.npz")
        with np.load(self._folder / "outputs.npz") as outputs:
            return list(outputs.values())

    def time_us(self, archive: pathlib.Path, inputs: Arrays, calls: int) -> float:
        """The mean time from NumPy in to NumPy out."""
        return self._ask("time_us", archive, self._save(inputs), calls)

    def _save(self, arrays: Arrays) -> pathlib.Path:
        np.savez(self._folder / "arrays.npz", allow_pickle=False, **arrays)
        return self._folder / "arrays.npz"

    def _ask(self, *call: object) -> Any:
        assert self._server.stdin and self._server.stdout
        print(json.dumps(call, default=str), file=self._server.stdin, flush=True)
        answer = json.loads(self._server.stdout.readline() or '{"error": "TVM 0.19 crashed."}')
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["result"]


@contextlib.contextmanager
def tvm19(threads: int) -> Iterator[Tvm19]:
    command = [os.environ["HYBRID_TVM19_PYTHON"], "-I", str(pathlib.Path(__file__).with_name("tvm19_server.py"))]
    environment = os.environ | {"TVM_NUM_THREADS": str(threads)}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as server,
    ):
        yield Tvm19(server, pathlib.Path(folder))
