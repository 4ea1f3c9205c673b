import json

import numpy as np
import pytest

from tests.support.archives import members_of
from tests.support.mutations import mutate_json
from tvm_ext import cpus
from tvm_ext.codegen.legacy import write_library
from tvm_ext.errors import Error
from tvm_ext.formats import stream
from tvm_ext.formats.blob import MrvlModule, read_blob, write_blob
from tvm_ext.formats.graph_json import NOP, Entry, ExecutorGraph, Node, read_graph, write_graph
from tvm_ext.formats.library import read_library
from tvm_ext.formats.params import read_params, write_params
from tvm_ext.plan import Build

GRAPH = ExecutorGraph(
    nodes=(
        Node("x:0", None, (), (0,)),
        Node("split", "f", (0, 0), (1, 2), {"flatten_data": "0", "Compiler": "mrvl"}),
        Node("reshape", NOP, (2,), (3,), {"flatten_data": "0"}),
    ),
    entries=(Entry((2, 3), "float32", 0), Entry((), "bool", 1), Entry((2, 2), "int8", 2), Entry((4,), "int8", 2)),
    outputs=(3, 1, 0, 3),
)
PARAMS = {"w": np.arange(6, dtype="float16").reshape(2, 3).T, "mask": np.array(True), "none": np.zeros((0, 2), "int64")}
LAYERS = (MrvlModule("first", "{}", b"AAAA", "mrvl_hw", 2, 1, 4), MrvlModule("second", "{}", b"", "mrvl_sim"))


def blob_of(*modules):
    return stream.data(stream.list_of(stream.data(kind) + body for kind, body in modules))


def old_blob():
    """Older names, and no import tree."""
    names, tensors = stream.list_of([stream.data("w")]), stream.named_tensors({"w": PARAMS["w"]})
    factory = stream.data(b"{}") + stream.count(1) + names + tensors[len(names) + 8 :] + stream.data("default")
    return blob_of(("GraphRuntimeFactory", factory), ("metadata", tensors + 2 * stream.list_of(())))


def library(cpu="generic"):
    return write_library(Build((), b"", ()), [], cpus.named(cpu), write_blob(LAYERS))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_graph_reads_back_however_an_editor_saved_it(encoding):
    text = json.dumps(json.loads(write_graph(GRAPH)), indent=1).replace("\n", "\r\n")
    assert '"uint1"' in text
    assert read_graph(text.encode(encoding)) == GRAPH


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (("heads", 0), [3, 0, 0], "an output points outside"),
        (("heads", 0), [1, 2, 0], "an output points outside"),
        (("nodes", 1, "inputs", 0), [2, 0, 0], "node 'split' points outside"),
        (("nodes", 1, "inputs", 0), [-1, 0, 0], "node 'split' points outside"),
        (("nodes", 1, "attrs", "num_inputs"), "3", "declares num_inputs 3 but has 2"),
        (("nodes", 1, "attrs"), {}, "names no function"),
        (("node_row_ptr",), [0, 3, 1, 4], "node_row_ptr"),
        (("arg_nodes",), [], "arg_nodes"),
        (("attrs", "dltype", 1, 0), "float32x4", "type 'float32x4'"),
        (("attrs", "shape", 1, 0), [2, -1], "negative size"),
        (("attrs", "shape", 1, 0), [0, 2**40], "limit of 64 GiB"),
        (("attrs", "shape", 1, 3), [5], "changes the size"),
        (("attrs", "storage_id", 1, 3), 0, "does not share"),
        (("attrs", "storage_id", 1), [0], "4 shapes, 4 types and 1 storage ids"),
    ],
)
def test_an_inconsistent_graph_is_refused_with_the_cause(path, value, cause):
    parent = graph = json.loads(write_graph(GRAPH))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    with pytest.raises(Error, match=cause):
        read_graph(json.dumps(graph).encode())


def test_parameters_read_back():
    np.testing.assert_equal(read_params(write_params(PARAMS)), PARAMS)


@pytest.mark.parametrize("name", ["kws_int8", "dtypes", "link_params"])
def test_the_parameters_of_tvm_are_written_again_byte_for_byte(shared, name):
    raw = members_of(shared / "archives" / f"{name}.tar")["mod.params"]
    assert write_params(read_params(raw)) == raw


def test_an_old_blob_is_read():
    blob = read_blob(old_blob())
    assert blob.graph_json == b"{}"
    np.testing.assert_equal([blob.params, blob.constants], [{"w": PARAMS["w"]}] * 2)


def test_a_blob_is_read_up_to_a_kind_that_we_lack():
    blob = read_blob(blob_of(("mrvl_sim", 3 * stream.data("a")), ("cuda", b"\xff" * 9)))
    assert ([layer.symbol for layer in blob.layers], blob.unknown_kind) == (["a"], "cuda")


def test_a_library_shows_its_machine_and_layers():
    found = read_library(library("neon"))
    assert (found.machine, found.blob.layers) == ("aarch64", LAYERS)


def test_a_library_that_is_cut_anywhere_is_refused():
    image = library()
    for size in (0, 3, 63, 500, len(image) // 2, len(image) - 1):
        with pytest.raises(Error, match="truncated"):
            read_library(image[:size])


def test_damaged_graphs_are_refused(fuzz):
    fuzz(read_graph, [write_graph(GRAPH)], mutate=mutate_json)


def test_damaged_parameters_are_refused(fuzz):
    fuzz(read_params, [write_params(PARAMS)])


def test_damaged_blobs_are_refused(fuzz):
    fuzz(read_blob, [write_blob(LAYERS), old_blob()])


def test_damaged_libraries_are_refused(fuzz):
    fuzz(read_library, [library()])
