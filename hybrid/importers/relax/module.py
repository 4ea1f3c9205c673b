"""Imports a module's main function: fixes its shapes, converts call after call, and collects what is refused."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import tvm
from onnx import ValueInfoProto, helper
from tvm import relax

from hybrid.graph import Graph, Tensor, constant, limits
from hybrid.importers import Shapes, foreign
from hybrid.importers.builder import Builder
from hybrid.importers.onnx.converters.subgraphs import chosen, kinds, only_if
from hybrid.importers.onnx.inputs import input_tensors
from hybrid.importers.onnx.scope import Scope
from hybrid.importers.onnx.source_node import Unusual, demand
from hybrid.importers.relax import elementwise, layers, movement, reduction  # noqa: F401 (they fill the table)
from hybrid.importers.relax.call import CONVERTERS, Call, Value
from hybrid.importers.relax.opaque import opaque_call
from tvm_ext.errors import Error

_MAX_NESTING = 32


class _Unknown(Exception):
    """A value was read that comes from a call that has been refused."""


def import_relax(module: tvm.IRModule, shapes: Shapes) -> Graph:
    """Nodes are named after the variables that their calls are bound to."""
    main = _main(module)
    weights = [constant(tensor.numpy()) for tensor in main.attrs.get("params", ())] if main.attrs else []
    inputs = _inputs(main.params[: len(main.params) - len(weights)], shapes)
    importer = _Importer(module)
    try:
        with np.errstate(all="ignore"):
            outputs = tuple(_flattened(importer.function(main, [*inputs, *weights])))
    except _Unknown:
        outputs = ()
    if importer.refusals:
        raise foreign.refusal(importer.refusals)
    if not outputs:
        raise Error("The model has no outputs.")
    names = tuple(f"output_{i}" for i in range(len(outputs)))
    return Graph(inputs, outputs, tuple(importer.scope.builder.nodes), importer.source_ops, names)


def _main(module: tvm.IRModule) -> relax.Function:
    functions = {name.name_hint: f for name, f in module.functions.items() if isinstance(f, relax.Function)}
    if "main" not in functions and len(functions) != 1:
        raise Error(f"A module needs one Relax function, or one called 'main'; this one has {sorted(functions)}.")
    return functions["main"] if "main" in functions else functions.popitem()[1]


def _inputs(parameters: Sequence[relax.Var], shapes: Shapes) -> tuple[Tensor, ...]:
    """Open sizes are closed by ONNX's rules."""
    infos: list[ValueInfoProto] = []
    for parameter in parameters:
        kind, name = parameter.ty, str(parameter.name)
        if not isinstance(kind, relax.TensorType) or not kind.dtype:
            raise Error(f"Input {name!r} is not a tensor of a known type.")
        if any(info.name == name for info in infos):
            raise Error(f"Two inputs are called {name!r}.")
        sizes = kind.shape and [int(n) if isinstance(n, tvm.tirx.IntImm) else str(n) for n in kind.shape.values]
        infos.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(str(kind.dtype))), sizes)
        )
    return tuple(input_tensors(helper.make_graph([], "", infos, []), (), shapes).values())


def _flattened(value: Value) -> Iterator[Tensor]:
    if isinstance(value, tuple):
        for part in value:
            yield from _flattened(part)
    elif isinstance(value, Tensor):
        yield value
    else:
        raise Error(f"The model's outputs must be tensors; one is {value!r}.")


def _with_fixed_shapes(function: relax.Function, arguments: Sequence[Value]) -> relax.Function:
    sizes = {
        symbol: size
        for parameter, argument in zip(function.params, arguments, strict=True)
        if isinstance(argument, Tensor) and isinstance(parameter.ty.shape, relax.ShapeExpr)
        for symbol, size in zip(parameter.ty.shape.values, argument.shape, strict=True)
        if isinstance(symbol, tvm.ir.Var)
    }
    return function.bind_symbolic_vars(sizes) if sizes else function


class _Importer:
    def __init__(self, module: tvm.IRModule) -> None:
        self._module = module
        self._values: dict[relax.Var, Value] = {}
        self._repeats: collections.Counter[str] = collections.Counter()
        self._depth = 0
        self.scope = Scope(Builder(), collections.ChainMap(), {"": foreign.OPSET}, {})
        self.source_ops: dict[str, str] = {}
        self.refusals: dict[str, str] = {}

    def function(self, function: relax.Function, arguments: Sequence[Value]) -> Value:
        demand(self._depth < _MAX_NESTING, f"functions are nested more than {_MAX_NESTING} deep")
        function = relax.analysis.remove_all_unused(_with_fixed_shapes(function, arguments))
        self._values.update(zip(function.params, arguments, strict=True))
        self._depth += 1
        try:
            return self._value(function.body)
        finally:
            self._depth -= 1

    def _value(self, expression: relax.Expr) -> Value:
        match expression:
            case relax.Var():
                if expression not in self._values:
                    raise _Unknown
                return self._values[expression]
            case tvm.ir.GenericConst() if isinstance(expression.ty, relax.TensorType):
                return constant(expression.value.numpy())
            case relax.Tuple():
                return tuple(map(self._value, expression.fields))
            case relax.TupleGetItem():
                return self._value(expression.tuple_value)[expression.index]
            case relax.ShapeExpr():
                return tuple(map(self._value, expression.values))
            case tvm.tirx.IntImm() | tvm.tirx.FloatImm():
                return expression.value
            case relax.SeqExpr():
                for block in expression.blocks:
                    for binding in block.bindings:
                        self._bind(binding.var, binding.value)
                return self._value(expression.body)
            case relax.If():
                return self._branches(expression)
            case relax.Call():
                return self._call(expression)
            case tvm.ir.GlobalVar():
                return self._module[expression]
        return expression

    def _bind(self, variable: relax.Var, expression: relax.Expr) -> None:
        builder, name = self.scope.builder, str(variable.name)
        while name in self.source_ops:
            self._repeats[variable.name] += 1
            name = f"{variable.name}_{self._repeats[variable.name]}"
        if isinstance(expression, relax.If):
            self.source_ops[name] = "If"
        elif isinstance(expression, relax.Call):
            self.source_ops[name] = str(getattr(expression.op, "name", "call")).removeprefix("relax.")
        limits.check_node_count(len(self.source_ops))
        outer, builder.sources, first = builder.sources, (name,), len(builder.nodes)
        try:
            self._values[variable] = self._named(self._value(expression), name, first)
        except _Unknown:
            self._values.pop(variable, None)
        except Error as error:
            self._values.pop(variable, None)
            self.refusals[name] = str(error)
        builder.sources = outer

    def _named(self, value: Value, name: str, first: int) -> Value:
        nodes = self.scope.builder.nodes
        if len(nodes) == first or nodes[-1].outputs != (value,):
            return value
        nodes[-1] = dataclasses.replace(nodes[-1], outputs=(dataclasses.replace(value, name=name),))
        return nodes[-1].output

    def _branches(self, choice: relax.If) -> Value:
        build, condition = self.scope.builder, self._value(choice.cond)
        demand(isinstance(condition, Tensor) and condition.size == 1, "its condition is not a tensor of one value")
        condition = build.cast(build.reshape(condition, ()), "bool")
        if condition.data is not None:
            return self._value(choice.true_branch if condition.data else choice.false_branch)
        results = []
        for branch, taken in ((choice.true_branch, condition), (choice.false_branch, build.unary("not", condition))):
            with only_if(build, taken):
                results.append([self._value(branch)])
        return chosen(self.scope, condition, *results)[0]

    def _call(self, expression: relax.Call) -> Value:
        arguments = [self._value(argument) for argument in expression.args]
        if not isinstance(expression.op, tvm.ir.Op):
            callee = self._value(expression.op)
            demand(isinstance(callee, relax.Function), "it calls a function outside the module")
            return self.function(callee, arguments)
        call, nodes = Call(expression, self.scope), self.scope.builder.nodes
        first = len(nodes)
        if call.name in CONVERTERS:
            try:
                result = CONVERTERS[call.name](call, *arguments)
                if not isinstance(result, Tensor) or kinds([result]) == kinds([call.result]):
                    return result
            except (Unusual, foreign.Unsupported):
                pass
            del nodes[first:]
        return opaque_call(call, arguments)
