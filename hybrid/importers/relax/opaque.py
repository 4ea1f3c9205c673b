"""A call that ONNX cannot spell, such as `call_tir`, as a foreign node that holds it in TVM's own form."""

import tvm
from onnx import helper
from tvm import relax

from hybrid.graph import Tensor
from hybrid.importers import foreign
from hybrid.importers.onnx.source_node import demand
from hybrid.importers.relax.call import Call, Value, described
from tvm_ext.codegen.relax_regions.onnx_models import RELAX_CALL

_DOMAIN = "hybrid"


def opaque_call(call: Call, arguments: list[Value]) -> Value:
    """The call is kept as TVMScript, since TVM 0.27 crashes when it writes a type as JSON."""
    wanted = _as_tuple(call.result)
    demand(wanted and all(isinstance(x, Tensor) for x in wanted), f"{call.name} does not give tensors")
    builder, parameters = relax.BlockBuilder(), []
    operands: dict[str, Tensor] = {}

    def rebuilt(expression: relax.Expr, value: Value) -> relax.Expr:
        if isinstance(value, Tensor):
            if value.dtype == "float16" and not call.name.startswith("call_"):  # our operators compute in float32
                value = call.as_type(value, "float32")
            operands[name := f"x{len(operands)}"] = value
            parameters.append(relax.Var(name, relax.TensorType(value.shape, value.dtype)))
            return parameters[-1]
        if isinstance(value, tvm.tirx.PrimFunc):
            return builder.add_func(value.without_attr("global_symbol"), "loops")
        if isinstance(value, tuple) and isinstance(expression.ty, relax.ShapeType):
            return relax.ShapeExpr(value)
        if isinstance(value, tuple):
            fields = expression.fields if isinstance(expression, relax.Tuple) else [expression] * len(value)
            return relax.Tuple([rebuilt(*pair) for pair in zip(fields, value, strict=True)])
        demand(not isinstance(expression, relax.Var), f"{call.name} takes a value that is not a tensor")
        return expression

    old = call.expression
    new = relax.Call(old.op, [rebuilt(*pair) for pair in zip(old.args, arguments, strict=True)], old.attrs, old.ty_args)
    with builder.function("main", parameters):
        builder.emit_func_output(result := builder.emit(new))
    outputs = {f"y{i}": tensor for i, tensor in enumerate(_as_tuple(described(result.ty)))}
    node = helper.make_node(RELAX_CALL, [*operands], [*outputs], domain=_DOMAIN, module=builder.get().script())
    made = foreign.foreign_region(
        f"relax.{call.name}", [node], operands, outputs, opsets={_DOMAIN: 1}, sources=call.build.sources
    )
    tensors = tuple(call.as_type(x, like.dtype) for x, like in zip(call.build.add(made), wanted, strict=True))
    return tensors if isinstance(call.result, tuple) else tensors[0]


def _as_tuple(value: Value) -> tuple:
    return value if isinstance(value, tuple) else (value,)
