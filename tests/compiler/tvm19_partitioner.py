"""Run by TVM 0.19's Python: prints, as JSON, the nodes of each ONNX file in each layer of Marvell's partitioner."""

import functools
import json
import sys

import onnx
from tvm import relay
from tvm.relay.backend import te_compiler
from tvm.relay.op.contrib.mrvl import partition_for_mrvl


class Operators(relay.ExprVisitor):
    """Collects the ONNX nodes that the spans name. Some passes drop spans, so a few are missing."""

    def __init__(self, function):
        super().__init__()
        self.nodes = []
        self.visit(function.body)

    def visit_call(self, call):
        super().visit_call(call)
        if hasattr(call.op, "name") and call.op.name != "layout_transform" and call.span:
            self.nodes.append(call.span.source_name.name)


def layers(path):
    module = partition_for_mrvl(*relay.frontend.from_onnx(onnx.load(path)))
    return {name.name_hint: Operators(function).nodes for name, function in module.functions.items()}


if __name__ == "__main__":
    te_compiler.libinfo = functools.cache(te_compiler.libinfo)  # Reading it anew takes half of all the time.
    print(json.dumps([layers(path) for path in sys.argv[1:]]))
