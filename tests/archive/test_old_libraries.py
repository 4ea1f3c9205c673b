"""What only TVM's earlier releases wrote, in a library that is made here."""

import numpy as np

import hybrid
from tests.support.archives import tar_of
from tvm_ext import cpus
from tvm_ext.codegen.linker import link
from tvm_ext.codegen.objects import compile_ir
from tvm_ext.formats.graph_json import Entry, ExecutorGraph, Node, write_graph
from tvm_ext.formats.params import write_params

LIBRARY = """
@kept = constant [4 x i32] [i32 1, i32 2, i32 3, i32 4]
define i32 @_lookup_linked_param(ptr %values, ptr %codes, i32 %count, ptr %result, ptr %result_code) {
  %storage = load i64, ptr %values  %is_kept = icmp eq i64 %storage, 1
  %answer = select i1 %is_kept, ptr @kept, ptr null
  store ptr %answer, ptr %result  store i32 3, ptr %result_code  ret i32 0
}
define i32 @rank_of(ptr %values) {
  %tensors = load [2 x ptr], ptr %values
  %operand = extractvalue [2 x ptr] %tensors, 0  %result = extractvalue [2 x ptr] %tensors, 1
  %field = getelementptr i8, ptr %operand, i64 16  %rank = load i32, ptr %field
  %data = load ptr, ptr %result  store i32 %rank, ptr %data  ret i32 0
}"""


def test_linked_parameters_copies_and_flattened_operands():
    nodes = [
        Node("x", None, (), (0,)),
        Node("weights", None, (), (1,)),
        Node("copy", "__copy", (1,), (2,)),
        Node("rank", "rank_of", (0,), (3,)),
        Node("rank", "rank_of", (0,), (4,), {"flatten_data": "1"}),
    ]
    entries = [Entry(shape, "int32", storage) for storage, shape in enumerate([(2, 2), (4,), (4,), (), ()])]
    members = {
        "mod.so": link([compile_ir(LIBRARY, cpus.named("generic"))]),
        "mod.json": write_graph(ExecutorGraph(nodes, entries, (2, 3, 4))),
        "mod.params": write_params({}),
    }
    model = hybrid.load(tar_of(members))
    assert [tensor.name for tensor in model.inputs] == ["x"]
    assert [result.tolist() for result in model(np.zeros((2, 2), np.int32))] == [[1, 2, 3, 4], 2, 1]
