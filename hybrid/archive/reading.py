"""From an archive to its checked contents. Nothing in the archive is run."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from hybrid.archive import container, layer_binary
from hybrid.archive import manifest as manifests
from hybrid.archive.container import GRAPH, LAYER_BINARY, LIBRARY, MANIFEST, PARAMS, Source
from hybrid.archive.contents import Contents
from hybrid.archive.layers import LayerReader
from hybrid.archive.manifest import Entry, Manifest, Payload
from hybrid.archive.records import spell
from hybrid.graph import State, Tensor, limits, validation
from hybrid.graph.network import Layer, Network
from tvm_ext.errors import Error
from tvm_ext.formats.blob import Blob
from tvm_ext.formats.graph_json import ExecutorGraph, read_graph
from tvm_ext.formats.library import read_library
from tvm_ext.formats.params import read_params, write_params


def read(source: Source, precision: str | None = None) -> Contents:
    """`precision` is for Marvell's layers: "fp16", which is the default, or "fp32"."""
    return from_members(container.read_members(source), precision)


def from_members(members: Mapping[str, bytes], precision: str | None = None) -> Contents:
    if precision not in (None, "fp16", "fp32"):
        raise Error(f"precision must be 'fp16' or 'fp32' when loading; got {precision!r}.")
    if LAYER_BINARY in members:
        return _from_layer_binary(members[LAYER_BINARY])
    if LIBRARY not in members:
        raise _missing(LIBRARY, members)
    manifest = manifests.decode(members[MANIFEST]) if MANIFEST in members else None
    library = read_library(members[LIBRARY])
    graph, params = graph_and_parameters(members, library.blob)
    limits.check_node_count(len(graph.nodes))
    tensors = _tensors(graph, params, manifest)
    reader = LayerReader(library, graph, tensors, params, manifest, precision)
    layers = reader.read_all()
    inputs = _inputs(graph, tensors)
    outputs = tuple(tensors[entry] for entry in graph.outputs)
    if manifest is None:
        names = tuple(tensor.name for tensor in outputs)
        network = Network(inputs, outputs, names, layers, tuple(reader.placements), (), reader.tiles, rules="")
    else:
        _check_placements(manifest, layers)
        state = _state(manifest, inputs, outputs)
        names, placements = manifest.output_names, manifest.placements
        network = Network(inputs, outputs, names, layers, placements, state, manifest.tiles, manifest.rules)
    return Contents(
        network,
        reader.programs,
        reader.binaries,
        machine=library.machine,
        member_sizes={name: len(data) for name, data in members.items()},
        refusal=next(iter(reader.refusals), None),
        members={} if manifest is not None and reader.all_portable else members,
        symbols=library.symbols,
        precision=precision,
    )


def graph_and_parameters(members: Mapping[str, bytes], blob: Blob) -> tuple[ExecutorGraph, dict[str, np.ndarray]]:
    """From their own members, or else from the blob of a library that holds the whole model."""
    for name in GRAPH, PARAMS:
        if name not in members and blob.graph_json is None:
            raise _missing(name, members)
    params = blob.params | (read_params(members[PARAMS]) if PARAMS in members else {})
    return read_graph(members.get(GRAPH, blob.graph_json or b"")), params


def parameters(contents: Contents) -> dict[str, np.ndarray]:
    """The weights that a legacy archive keeps apart from its code, by name."""
    if LIBRARY not in contents.members:
        return {}
    return graph_and_parameters(contents.members, read_library(contents.members[LIBRARY]).blob)[1]


def with_parameters(contents: Contents, changed: Mapping[str, np.ndarray]) -> Contents:
    members = {**contents.members, PARAMS: write_params({**parameters(contents), **changed})}
    return from_members(members, contents.precision)


def _missing(name: str, members: Mapping[str, bytes]) -> Error:
    return Error(f"The archive has no {name}; of its members, it has {', '.join(members) or 'none'}.")


def _from_layer_binary(raw: bytes) -> Contents:
    binary = layer_binary.read(raw)
    name, sizes = binary.metadata.name, {LAYER_BINARY: len(raw)}
    layer = binary.layer or LayerReader.closed(binary)
    names = tuple(tensor.name for tensor in layer.outputs)
    network = Network(layer.inputs, layer.outputs, names, (layer,), (), tiles=binary.metadata.tiles, rules="")
    contents = Contents(network, {name: binary.program}, {name: binary}, member_sizes=sizes, bare=True)
    if binary.layer is not None:
        return contents
    refusal = f"Layer '{name}' is Marvell's closed code, which runs only from the description in its TVM archive."
    return dataclasses.replace(contents, programs={}, refusal=refusal)


def _tensors(graph: ExecutorGraph, params: Mapping[str, np.ndarray], manifest: Manifest | None) -> list[Tensor]:
    """One for each entry. Parameters become constants."""
    owners = [node for node in graph.nodes for _ in node.outputs]
    notes = [Entry(node.name) for node in owners] if manifest is None else manifest.entries
    if len(notes) != len(owners):
        raise Error(f"hybrid.json describes {len(notes)} tensors, and mod.json has {len(owners)}.")
    tensors = []
    for node, entry, note in zip(owners, graph.entries, notes, strict=True):
        limits.check_shape(node.name, entry.shape, np.dtype(entry.dtype).itemsize)
        tensor = Tensor(note.name, entry.shape, entry.dtype, note.quantization, source_axes=note.source_axes)
        if manifest is not None:
            _check_noted(tensor)
        if node.function is None and (data := params.get(node.name)) is not None:
            if (data.size, data.dtype) != (tensor.size, tensor.dtype):
                raise Error(f"Parameter '{node.name}' is {spell(data)}, and the graph expects {spell(tensor)}.")
            tensor = dataclasses.replace(tensor, data=data.reshape(tensor.shape))
        tensors.append(tensor)
    return tensors


def _check_noted(tensor: Tensor) -> None:
    try:
        validation.check_tensor(tensor)
    except Error as error:
        raise Error(f"hybrid.json does not fit mod.json: {error}") from error


def _check_placements(manifest: Manifest, layers: tuple[Layer, ...]) -> None:
    known = {("folded", None), *((layer.kind, layer.name) for layer in layers)}
    for placement in manifest.placements:
        if (placement.kind, placement.layer) not in known:
            raise Error(f"hybrid.json puts '{placement.node}' in layer {placement.layer!r}, which mod.json lacks.")


def _inputs(graph: ExecutorGraph, tensors: list[Tensor]) -> tuple[Tensor, ...]:
    inputs: dict[str, Tensor] = {}
    for tensor in (tensors[node.outputs[0]] for node in graph.nodes if node.function is None):
        if tensor.data is None and inputs.setdefault(tensor.name, tensor) is not tensor:
            raise Error(f"The graph has two inputs named '{tensor.name}'.")
    return tuple(inputs.values())


def _state(manifest: Manifest, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> tuple[State, ...]:
    count = len(manifest.state)
    if count > len(inputs) or len(manifest.output_names) + count != len(outputs):
        raise Error("hybrid.json and mod.json disagree on the number of outputs or of state tensors.")
    return tuple(map(_one_state, manifest.state, inputs[len(inputs) - count :], outputs[len(outputs) - count :]))


def _one_state(payload: Payload, before: Tensor, after: Tensor) -> State:
    initial = payload.checked(f"state '{before.name}'")
    if (before.size, before.dtype) != (after.size, after.dtype) or len(initial) != before.size_bytes:
        raise Error(f"State '{before.name}' is {spell(before)}, unlike its first value or the output that feeds it.")
    return State(np.frombuffer(initial, before.dtype).reshape(before.shape))
