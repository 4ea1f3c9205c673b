"""A Relax function with fixed shapes as one kernel of `tvm_ext.plan`, which calls TVM's loops in turn."""

import dataclasses
from collections.abc import Sequence

import tvm
from tvm import relax, topi

from tvm_ext.codegen import objects
from tvm_ext.codegen.relax_regions.steps import lower_step, size_bytes
from tvm_ext.cpus import Cpu
from tvm_ext.sizes import ALIGNMENT, round_up

Signature = Sequence[tuple[tuple[int, ...], str]]
"""The shapes and types of tensors."""


@dataclasses.dataclass(frozen=True)
class Region:
    """A kernel of one item, whose operands are the function's parameters, then its results."""

    objects: tuple[bytes, ...]
    workspace_bytes: int


def compile_region(module: tvm.IRModule, results: Signature, cpu: Cpu, symbol: str) -> Region:
    """The module's `main`, which must give `results`. Whatever TVM raises is passed on."""
    target = tvm.target.Target(cpu.target())
    with target:
        module = tvm.transform.Sequential(
            [
                relax.backend.DispatchSortScan(),
                relax.transform.DecomposeOpsForInference(),
                relax.transform.LegalizeOps({"relax.power": _power}),
                relax.transform.AnnotateTIROpPattern(),
                relax.transform.FuseOps(),
                relax.transform.FuseTIR(),
                relax.transform.DeadCodeElimination(),
            ]
        )(module)
    entry = _Entry(module, symbol, target, results)
    code = [objects.compile_ir(entry.text(), cpu)]
    if entry.steps:
        code.append(objects.object_bytes(tvm.get_global_func("target.build.llvm")(tvm.IRModule(entry.steps), target)))
    return Region(tuple(code), entry.workspace_bytes)


def _power(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr:
    """TVM prints advice when it sees a constant exponent of 3 or more, so such a one stays a tensor."""
    exponent = call.args[1]
    if isinstance(exponent, tvm.ir.GenericConst) and (exponent.value.numpy() >= 3).any():
        return builder.call_te(topi.power, *call.args)
    return call.op.get_attr("FLegalize")(builder, call)


class _Entry:
    """The kernel's LLVM IR. Each tensor is an operand, a constant in the object, or a part of the workspace."""

    def __init__(self, module: tvm.IRModule, symbol: str, target: tvm.target.Target, results: Signature) -> None:
        self._module, self._symbol, self._target = module, symbol, target
        self._globals: list[str] = []
        self._lines: list[str] = []
        self._addresses: dict[tuple[relax.Expr, int], str] = {}
        self.steps: dict[str, tvm.tirx.PrimFunc] = {}
        self.workspace_bytes = 0

        main = module["main"]
        self._values = {binding.var: binding.value for block in main.body.blocks for binding in block.bindings}
        for i, parameter in enumerate(main.params):
            self._addresses[parameter, 0] = self._operand(i)
        found = self._flattened(main.body.body)
        if (signature := [_signature(_type(*tensor)) for tensor in found]) != list(results):
            raise TypeError(f"it gives {signature} instead of {results}")
        outputs = [(tensor, self._operand(i)) for i, tensor in enumerate(found, len(main.params))]
        for tensor, address in outputs:
            if isinstance(tensor[0], relax.Call):
                self._addresses.setdefault(tensor, address)
        for value in self._values.values():
            if not isinstance(value, relax.Var | relax.Tuple | relax.TupleGetItem | tvm.ir.GenericConst):
                self._call(value)
        for tensor, address in outputs:
            if (source := self._address(tensor)) != address:
                size = size_bytes(_type(*tensor))
                self._lines.append(f"call void @llvm.memcpy.p0.p0.i64(ptr {address}, ptr {source}, i64 {size}, i1 0)")

    def text(self) -> str:
        return "\n".join(
            [
                "declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)",
                *self._globals,
                f"define i32 @{self._symbol}(ptr %operands, i64 %first, i64 %last, ptr %workspace) {{",
                "%status = alloca i32",
                "store i32 0, ptr %status",
                *self._lines,
                "%result = load i32, ptr %status",
                "ret i32 %result",
                "}",
            ]
        )

    def _flattened(self, value: relax.Expr) -> list[tuple[relax.Expr, int]]:
        """The tensors in a value, each as what makes it and a position among that one's results."""
        while value in self._values:
            value = self._values[value]
        if isinstance(value, relax.Tuple):
            return [tensor for field in value.fields for tensor in self._flattened(field)]
        if isinstance(value, relax.TupleGetItem):
            return [self._flattened(value.tuple_value)[value.index]]
        return [(value, i) for i in range(len(value.ty.fields) if isinstance(value.ty, relax.TupleType) else 1)]

    def _call(self, call: relax.Expr) -> None:
        kind = getattr(call.op, "name", "a call") if isinstance(call, relax.Call) else type(call).__name__
        if kind != "relax.call_tir":
            raise NotImplementedError(f"it has no loops for {kind}")
        name = f"{self._symbol}_step{len(self.steps)}"
        self.steps[name], temporaries = lower_step(self._module[call.args[0]], name, self._target)
        addresses = [self._address(tensor) for tensor in self._flattened(call.args[1]) + self._flattened(call)]
        addresses += [*map(self._allocate, temporaries), "%status"]
        self._globals.append(f"declare i32 @{name}({', '.join(['ptr'] * len(addresses))})")
        self._lines.append(f"call i32 @{name}({', '.join(f'ptr {address}' for address in addresses)})")

    def _address(self, tensor: tuple[relax.Expr, int]) -> str:
        if tensor not in self._addresses:
            if isinstance(tensor[0], tvm.ir.GenericConst):
                self._addresses[tensor] = self._constant(tensor[0].value.numpy().tobytes())
            else:
                self._addresses[tensor] = self._allocate(size_bytes(_type(*tensor)))
        return self._addresses[tensor]

    def _operand(self, number: int) -> str:
        slot = self._emit(f"getelementptr ptr, ptr %operands, i64 {number}")
        return self._emit(f"load ptr, ptr {slot}")

    def _constant(self, raw: bytes) -> str:
        name, escaped = f"@constant{len(self._globals)}", "\\" * bool(raw) + raw.hex("\\")
        self._globals.append(f'{name} = private constant [{len(raw)} x i8] c"{escaped}", align {ALIGNMENT}')
        return name

    def _allocate(self, size: int) -> str:
        address = self._emit(f"getelementptr i8, ptr %workspace, i64 {self.workspace_bytes}")
        self.workspace_bytes += round_up(size, ALIGNMENT)
        return address

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name


def _type(value: relax.Expr, position: int) -> relax.TensorType:
    return value.ty.fields[position] if isinstance(value.ty, relax.TupleType) else value.ty


def _signature(kind: relax.TensorType) -> tuple[tuple[int, ...], str]:
    return tuple(int(size) for size in kind.shape), str(kind.dtype)
