"""The three ways in: compile, load and inspect."""

from collections.abc import Iterable, Mapping, Sequence

from hybrid.archive import reading
from hybrid.archive.container import LIBRARY, Source
from hybrid.archive.contents import Contents
from hybrid.graph.samples import Samples
from hybrid.runtime.model import Model
from hybrid.runtime.threads import thread_count
from tvm_ext import cpus
from tvm_ext.formats.library import read_library
from tvm_ext.handlers import handlers_kept


@handlers_kept()
def compile(
    source: object,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    precision: str | Mapping[str, str] | None = None,
    calibration: Samples = None,
    target: str = "mrvl, llvm",
    rules: str = "marvell",
    host: str | Iterable[str] = (),
    tiles: int = 8,
    cpu: str | None = None,
    threads: int | None = None,
) -> Model:
    """A model from an ONNX or TFLite file (a path or bytes), an `onnx.ModelProto` or a Relax `IRModule`.

    shapes: `{input name: shape}`, for open sizes. An open batch axis alone becomes 1.
    precision: "int8", "fp16", "fp32", or a dict by source node. By default int8 where the source is quantized, and
        fp16 elsewhere.
    calibration: samples, which "int8" needs on a float model.
    target: "llvm" keeps everything on the host, where float means fp32.
    rules: "marvell" offloads the vendor's operators, and "extended" all that our kernels can do.
    host: node names or operator types to keep on the host.
    tiles: 1, 2, 4 or 8. It affects page counts and estimates, never results.
    cpu: "avx512vnni", "avx2", "neon" or "generic". By default the best that this machine has.
    threads: by default the cores that the process may use.
    """
    from hybrid.compiler import compile_network

    thread_count(threads)  # A bad option is refused before the long work.
    contents = Contents.of(
        compile_network(
            source,
            shapes=shapes,
            precision=precision,
            calibration=calibration,
            target=target,
            rules=rules,
            host=host,
            tiles=tiles,
            cpu=cpus.for_this_machine(cpu),
        )
    )
    return Model(contents, cpu=cpu, threads=threads)


def load(source: Source, *, precision: str | None = None, cpu: str | None = None, threads: int | None = None) -> Model:
    """A model from an archive: a path, a folder or bytes. This can run the archive's native code.

    precision: "fp16" or "fp32", for layers from Marvell's compiler. `cpu` and `threads` are as for `compile`.
    """
    return Model(with_linked_parameters(reading.read(source, precision)), cpu=cpu, threads=threads)


def inspect(source: Source) -> Contents:
    """An archive's `inputs`, `outputs`, `layers` and `machine`, for any CPU, without running any of it."""
    return reading.read(source)


def with_linked_parameters(contents: Contents) -> Contents:
    """Older libraries keep parameters that look like inputs, and give them up only to a call."""
    if "_lookup_linked_param" not in contents.symbols or contents.refusal or not contents.members:
        return contents
    from tvm_ext.native.legacy import open_library

    image = contents.members[LIBRARY]
    graph, _ = reading.graph_and_parameters(contents.members, read_library(image).blob)
    library = open_library(image, [])
    found = {
        node.name: library.linked_param(graph.entries[node.outputs[0]]) for node in graph.nodes if not node.function
    }
    return reading.with_parameters(contents, {name: array for name, array in found.items() if array is not None})
