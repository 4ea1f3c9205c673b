"""From contents to an archive in the shape that DPDK reads."""

import os

import msgspec
import pybase64

from hybrid.archive import container, manifest
from hybrid.archive.container import GRAPH, LIBRARY, MANIFEST, PARAMS
from hybrid.archive.contents import Contents
from hybrid.archive.layer_binary import LayerBinary
from hybrid.archive.manifest import Manifest, Payload
from hybrid.graph import Tensor
from hybrid.graph.network import Network
from tvm_ext import cpus
from tvm_ext.errors import Error
from tvm_ext.formats.blob import MrvlModule, write_blob
from tvm_ext.formats.graph_json import Entry, ExecutorGraph, Node, write_graph
from tvm_ext.formats.params import write_params
from tvm_ext.handlers import handlers_kept


def write(contents: Contents, path: str | os.PathLike[str], cpu: str | None = None) -> None:
    """`cpu` is what mod.so is built for. Another compiler's archive is written as it was read."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"An archive is saved to a path, got {type(path).__name__}.")
    if contents.members and cpu is not None:
        raise Error(f"This model's mod.so came ready-made, and cannot be built again for cpu={cpu!r}.")
    container.write_members(path, contents.members or _members(contents, cpus.named(cpu or "generic")))


def _members(contents: Contents, cpu: cpus.Cpu) -> dict[str, bytes]:
    network = contents.network
    tensors = [*network.inputs, *(tensor for layer in network.layers for tensor in layer.outputs)]
    return {
        LIBRARY: _library(contents, cpu),
        GRAPH: write_graph(_graph(network, tensors)),
        PARAMS: write_params({}),
        MANIFEST: manifest.encode(_manifest(contents, tensors)),
    }


@handlers_kept()
def _library(contents: Contents, cpu: cpus.Cpu) -> bytes:
    from hybrid.lowering.build import lower
    from tvm_ext.codegen.legacy import write_library

    hosted = [layer for layer in contents.network.layers if layer.kind == "llvm"]
    modules = [_module(name, binary) for name, binary in contents.binaries.items()]
    functions = [(layer.name, layer.inputs, layer.outputs) for layer in hosted]
    build = lower([layer.graph for layer in hosted], cpu)
    return write_library(build, functions, cpu, write_blob(modules) if modules else b"")


def _module(name: str, binary: LayerBinary) -> MrvlModule:
    inputs, outputs, batch = len(binary.metadata.inputs), len(binary.metadata.outputs), binary.metadata.batch_size
    counts = {"batch_size": batch, "num_subgraph_inputs": inputs, "num_subgraph_outputs": outputs}
    description = msgspec.json.encode({"symbol": name, **{key: str(count) for key, count in counts.items()}})
    return MrvlModule(name, description.decode(), pybase64.b64encode(binary.raw), "mrvl_hw", inputs, outputs, batch)


def _graph(network: Network, tensors: list[Tensor]) -> ExecutorGraph:
    numbers = {tensor: number for number, tensor in enumerate(tensors)}

    def entries(some: tuple[Tensor, ...]) -> tuple[int, ...]:
        return tuple(numbers[tensor] for tensor in some)

    nodes = [Node(tensor.name, None, (), entries((tensor,)), {}) for tensor in network.inputs]
    for layer in network.layers:
        attrs = {"Compiler": "mrvl", "global_symbol": layer.name} if layer.kind == "mrvl" else {}
        nodes.append(Node(layer.name, layer.name, entries(layer.inputs), entries(layer.outputs), attrs))
    storage = tuple(Entry(tensor.shape, tensor.dtype, number) for number, tensor in enumerate(tensors))
    return ExecutorGraph(tuple(nodes), storage, entries(network.outputs))


def _manifest(contents: Contents, tensors: list[Tensor]) -> Manifest:
    network = contents.network
    return Manifest(
        format_version=manifest.FORMAT_VERSION,
        tiles=network.tiles,  # type: ignore[arg-type]
        rules=network.rules,
        output_names=tuple(tensor.name for tensor in contents.outputs),
        entries=tuple(manifest.Entry(t.name, t.quantization, t.source_axes) for t in tensors),
        placements=network.placements,
        state=tuple(Payload.of(state.initial.tobytes()) for state in network.state),
        programs={name: Payload.of(raw) for name, raw in contents.programs.items() if name not in contents.binaries},
    )
