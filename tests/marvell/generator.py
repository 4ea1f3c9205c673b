"""Runs in TVM 0.19. Describes Marvell layers with the real partitioner and the real Python half of the code generator.

Ready-made builds of 0.19 lack the generator's C++ half, so `Serializer` restates what that writes.
"""

import json

import numpy as np
import tvm
from recording import Layer
from tvm import relay
from tvm.contrib import mrvl
from tvm.relay.op.contrib.mrvl import partition_for_mrvl

TARGET = "llvm -keys=generic -opt-level=0"  # the quickest to build
KINDS = {
    "nn.conv2d": "Conv2D",
    "nn.dense": "FC",
    "nn.max_pool2d": "Maxpool2D",
    "nn.avg_pool2d": "Avgpool2D",
    "nn.global_max_pool2d": "GlobalMaxpool2D",
    "nn.global_avg_pool2d": "GlobalAvgpool2D",
    "add": "Sum2D",
    "concatenate": "Concat",
    "reshape": "reshape",
    "nn.batch_flatten": "nn.batch_flatten",
    "squeeze": "squeeze",
    "layout_transform": "layout_transform",
    "transpose": "transpose",
}
"""By the main operator of a composite, which is the first of these that it holds."""


def shape_of(expression):
    return [int(size) for size in expression.checked_type.shape]


def strings(value):
    if isinstance(value, (tvm.ir.Array, list)):
        return [text for item in value for text in strings(item)]
    value = getattr(value, "value", value)
    return ["" if value is None else str(int(value)) if isinstance(value, bool) else str(value)]


def attributes_of(call):
    return {key: strings(call.attrs[key]) for key in (call.attrs.keys() if call.attrs else ())}


class Serializer:
    def __init__(self, symbol, function):
        self.symbol, self.nodes, self.constants, self.seen, self.names_given = symbol, [], {}, {}, 0
        for parameter in function.params:
            self.seen[parameter] = self.add(parameter, "input", parameter.name_hint)
        self.heads = self.visit(function.body)

    def description(self):
        leaves = [i for i, node in enumerate(self.nodes) if node["op"] != "kernel"]
        graph = {
            "symbol": self.symbol,
            "nodes": self.nodes,
            "arg_nodes": leaves,
            "heads": self.heads,
            "node_row_ptr": [],
        }
        nodes = mrvl.get_nodes_json_string(json.dumps(graph))
        return mrvl.modify_const_names(nodes, json.dumps(self.constants)).split("|")[0]

    def add(self, expression, op, name, inputs=None, attributes=()):
        attrs = {
            "shape": [[shape_of(expression)]],
            "dtype": [["float32"]],
            **{k: [v] for k, v in dict(attributes).items()},
        }
        self.nodes.append({"op": op, "name": name, "attrs": attrs})
        if inputs is not None:
            self.nodes[-1]["inputs"] = inputs
            # Without an empty `input_const` to fill in, 0.19's Python half fails on any sum with a constant.
            attrs.update(num_inputs=str(len(inputs)), num_outputs="1", input_const={})
        return [[len(self.nodes) - 1, 0, 0]]

    def visit(self, expression):
        if isinstance(expression, relay.Tuple):
            return [entry for field in expression.fields for entry in self.visit(field)]
        if expression not in self.seen:
            self.seen[expression] = (self.constant if isinstance(expression, relay.Constant) else self.call)(expression)
        return self.seen[expression]

    def constant(self, expression):
        name, array = f"{self.symbol}_const_{len(self.constants)}", expression.data.numpy()
        shape = [1] * (array.ndim in (1, 3)) + list(array.shape)
        self.constants[name] = {
            "shape": shape,
            "dtype": "float32",
            "min": f"{array.min():.17g}",
            "max": f"{array.max():.17g}",
        }
        return self.add(expression, "const", name)

    def next_name(self):
        self.names_given += 1
        return [f"{self.symbol}_const_{self.names_given - 1}"]

    def call(self, call):
        parts = {}
        if isinstance(call.op, relay.Function):
            relay.analysis.post_order_visit(
                call.op.body, lambda e: parts.update({e.op.name: e}) if isinstance(e, relay.Call) else None
            )
        else:
            parts[call.op.name] = call
        main = next(name for name in KINDS if name in parts)
        operands = call.args if main in ("add", "concatenate") else call.args[:1]
        inputs = [self.visit(operand)[0] for operand in operands]
        attributes = {} if main in ("reshape", "squeeze") else attributes_of(parts[main])
        if main in ("nn.conv2d", "nn.dense"):
            own = {"kernel": parts[main].args[1]}
            if "add" in parts:
                own["bias"] = parts["add"].args[1]
            if "nn.batch_norm" in parts:
                own.update(zip(("gamma", "beta", "mean", "var"), parts["nn.batch_norm"].args[1:], strict=True))
                attributes.update(attributes_of(parts["nn.batch_norm"]))
            inputs += [self.visit(value)[0] for value in own.values()]
            attributes.update({f"{role}_const_name": self.next_name() for role in own})
            if "layout_transform" in parts:
                attributes["weights_need_transform"] = ["yes"]
        if "nn.pad" in parts:
            _, (top, bottom), (left, right), _ = parts["nn.pad"].attrs.pad_width
            attributes["padding"] = strings([top, left, bottom, right])
        if "nn.relu" in parts:
            attributes["activation_type"] = ["relu"]
        rank = max(len(shape_of(operand)) for operand in operands)
        for i, operand in enumerate(operands):
            shape = shape_of(operand)
            if isinstance(operand, relay.Constant) and main == "add":
                attributes["input_const_name"] = self.next_name()
                attributes["input_const_shape"] = strings([1] * (rank - len(shape)) + shape + [1] * (4 - rank))
                continue
            shape = strings(shape + [1] * (4 - len(shape)) * (main == "add"))
            if len(operands) > 1:
                attributes[f"data_layout_shape_{i}"] = shape
            if i == 0:
                attributes["data_layout_shape"] = shape
        return self.add(call, "kernel", main, inputs, {**attributes, "layer_name": [KINDS[main]]})


def describe(outputs, random):
    """For each layer of a network: its description, the archive's constants, inputs, and TVM's own results."""
    body = relay.Tuple(outputs) if len(outputs) > 1 else outputs[0]
    module = partition_for_mrvl(tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(body), body)))
    functions = {}

    def compile_layer(function):
        symbol = str(function.attrs["global_symbol"])
        functions[symbol] = function
        return tvm.runtime._ffi_api.CSourceModuleCreate("", "c", [symbol], [])

    tvm.register_func("relay.ext.mrvl", compile_layer, override=True)
    with tvm.transform.PassContext(opt_level=0):
        constants = {str(name): array.numpy() for name, array in relay.build(module, TARGET).get_params().items()}
    for symbol, function in functions.items():
        inputs = [random.standard_normal(shape_of(parameter)).astype(np.float32) for parameter in function.params]
        yield Layer(symbol, Serializer(symbol, function).description(), constants, inputs, _evaluate(function, inputs))


class _Inliner(relay.ExprMutator):
    def visit_call(self, call):
        call = super().visit_call(call)
        if isinstance(call.op, relay.Function):
            return relay.bind(call.op.body, dict(zip(call.op.params, call.args, strict=True)))
        if call.op.name == "nn.conv2d":  # TVM has no loops for Marvell's layouts
            x, weights = (relay.transpose(operand, (0, 3, 1, 2)) for operand in call.args)
            settings = {key: call.attrs[key] for key in ("strides", "padding", "dilation", "groups")}
            return relay.transpose(relay.nn.conv2d(x, weights, **settings), (0, 2, 3, 1))
        return call


def _evaluate(function, inputs):
    module = tvm.IRModule.from_expr(relay.Function(function.params, _Inliner().visit(function.body)))
    with tvm.transform.PassContext(opt_level=0):
        results = relay.create_executor("graph", module, target=TARGET).evaluate()(*inputs)
    return [result.numpy() for result in (results if isinstance(results, (list, tuple)) else [results])]
