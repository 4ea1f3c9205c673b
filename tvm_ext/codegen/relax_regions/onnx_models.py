"""A small ONNX model with fixed shapes as a Relax module: by our own loops if we have them, else by TVM's importer."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable

import onnx
import tvm
import tvm.script
from onnx import helper, numpy_helper
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

from tvm_ext.codegen.relax_regions import elementwise, indexing

RELAX_CALL = "RelaxCall"
"""Our operator for a call that ONNX cannot spell. Its attribute `module` is TVMScript; constants are operands."""

_OPAQUE = 8
"""The pattern of a function that TVM must not fuse."""
_OWN_LOOPS: dict[str, Callable[..., tirx.Stmt]] = {
    "BitCast": elementwise.bit_cast,
    "BitShift": elementwise.bit_shift,
    "CumProd": functools.partial(indexing.cumulative_by_operand, b"mul"),
    "CumSum": functools.partial(indexing.cumulative_by_operand, b"add"),
    "Expm1": elementwise.expm1,
    "Gather": indexing.gather,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "IsInf": elementwise.is_inf,
    "Log1p": elementwise.log1p,
    "LogCumSumExp": functools.partial(indexing.cumulative, b"log_add_exp"),
    "Mod": elementwise.mod,
    "OneHot": indexing.one_hot,
    "ReverseSequence": indexing.reverse_sequence,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "Sign": elementwise.sign,
    "TensorScatter": indexing.tensor_scatter,
    "TopK": indexing.top_k,
}
_SHAPE_IN_SECOND_OPERAND = ("OneHot", "TopK")
"""The loops read it from the result's shape instead."""


def relax_module(serialized: bytes) -> tvm.IRModule:
    """The module, whose `main` takes the model's inputs. Whatever TVM raises is passed on."""
    model = onnx.load_from_string(serialized)
    op_types = [node.op_type for node in model.graph.node]
    if op_types == [RELAX_CALL]:
        return _from_script(model.graph)
    if len(op_types) == 1 and op_types[0] in _OWN_LOOPS:
        return _from_own_loops(model.graph)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        return from_onnx(model)


def _from_script(graph: onnx.GraphProto) -> tvm.IRModule:
    module = tvm.script.from_source(helper.get_node_attr_value(graph.node[0], "module").decode())
    parameters = dict(zip(graph.node[0].input, module["main"].params, strict=True))
    constants = {parameters[tensor.name]: relax.const(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    module["main"] = module["main"].bind_params(constants)
    return module


def _from_own_loops(graph: onnx.GraphProto) -> tvm.IRModule:
    [node] = graph.node
    parameters = {info.name: relax.Var(info.name, _tensor_type(info)) for info in graph.input}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    names = [name for i, name in enumerate(node.input) if i != 1 or node.op_type not in _SHAPE_IN_SECOND_OPERAND]
    operands = [parameters[name] if name in parameters else relax.const(constants[name]) for name in names]
    results = [_tensor_type(info) for info in graph.output]
    buffers = [tirx.decl_buffer(list(kind.shape), str(kind.dtype)) for kind in (*(x.ty for x in operands), *results)]
    function = tirx.PrimFunc(buffers, _OWN_LOOPS[node.op_type](*buffers, **attributes))
    builder = relax.BlockBuilder()
    with builder.function("main", list(parameters.values())):
        loops = builder.add_func(function.with_attr("op_pattern", _OPAQUE), "loops")
        builder.emit_func_output(relax.call_tir(loops, operands, results))
    return builder.get()


def _tensor_type(info: onnx.ValueInfoProto) -> relax.TensorType:
    kind = info.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return relax.TensorType([size.dim_value for size in kind.shape.dim], dtype)
