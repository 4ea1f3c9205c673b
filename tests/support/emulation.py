"""Runs a build for another machine under QEMU, through the library that `save` would write for it."""

import numpy as np

from tests.support.requirements import require
from tvm_ext.codegen.legacy import write_library
from tvm_ext.errors import Error
from tvm_ext.native.child import Child
from tvm_ext.native.remote import launcher
from tvm_ext.plan import Status


def require_qemu(machine="aarch64"):
    try:
        launcher(machine)
    except Error as error:
        require(False, str(error))


class EmulatedBuild:
    """`build` is what `lower(graphs, cpu)` gave. One QEMU process serves all of its plans."""

    def __init__(self, build, graphs, cpu):
        require_qemu(cpu.machine)
        self._graphs = graphs
        functions = [(f"plan_{index}", graph.inputs, graph.outputs) for index, graph in enumerate(graphs)]
        self._child = Child(write_library(build, functions, cpu), cpu.machine)
        self.status = Status(0)
        """That of the latest run."""

    def run(self, index, inputs, threads=1):
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self._graphs[index].outputs]
        finished = self._child.run(f"plan_{index}", [*map(np.array, inputs), *outputs], threads)
        if isinstance(finished, str):
            raise Error(finished)
        self.status = Status(finished.result)
        return outputs
