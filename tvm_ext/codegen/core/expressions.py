"""Expressions of the core's language as LLVM instructions."""

import ast
import ctypes
import inspect
import string
import types
from typing import Any, NamedTuple

from tvm_ext.codegen.core import language
from tvm_ext.codegen.core.blocks import Body
from tvm_ext.codegen.core.symbols import Symbols, size_of

_ARITHMETIC: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "ashr"},
}
_COMPARISONS: dict[type, str] = {
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"},
}


class Value(NamedTuple):
    """An operand of type i64, and what the source takes it for."""

    text: str
    kind: Any = int


class Expressions:
    def __init__(self, function: types.FunctionType, symbols: Symbols, body: Body) -> None:
        self._function, self._symbols, self._body = function, symbols, body
        self._kinds: dict[str, Any] = {}

    def evaluate(self, node: ast.expr) -> Value:
        body = self._body
        match node:
            case ast.Name(name) if name in self._kinds:
                return Value(body.current.value(name), self._kinds[name])
            case _ if self._is_constant(node):
                return self._constant(self._resolve(node))
            case ast.Attribute() | ast.Subscript():
                address, kind = self._place(node)
                return self.widen(body.compute(f"load {_storage(kind)}, ptr {self._pointer(address)}"), kind)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return Value(body.compute(f"{_ARITHMETIC[type(operator)]} {self._pair(left, right)}"))
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _COMPARISONS:
                holds = body.compute(f"icmp {_COMPARISONS[type(comparison)]} {self._pair(left, right)}")
                return Value(body.compute(f"zext i1 {holds} to i64"))
            case ast.UnaryOp(ast.Not(), operand):
                return self.evaluate(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.UnaryOp(ast.USub() | ast.Invert() as sign, operand):
                return self.evaluate(ast.BinOp(ast.Constant(-isinstance(sign, ast.Invert)), ast.Sub(), operand))
            case ast.IfExp(test, chosen, otherwise):
                return self._choose(self.evaluate(test), chosen, otherwise)
            case ast.BoolOp(operator, [first, *others]):
                head, rest = self.evaluate(first), ast.BoolOp(operator, others) if others[1:] else others[0]
                return self._choose(head, *((rest, head) if isinstance(operator, ast.And) else (head, rest)))
            case ast.NamedExpr(target, source):
                self.assign(target, self.evaluate(source))
                return self.evaluate(target)
            case ast.Call(callee, arguments, []):
                return self._call(self._resolve(callee), arguments)
        raise self.unsupported(node)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._kinds[target.id] = value.kind
            self._body.current.assigned[target.id] = value.text
            return
        address, kind = self._place(target)
        storage = _storage(kind)
        stored = value.text if storage == "i64" else self._body.compute(f"trunc i64 {value.text} to {storage}")
        self._body.emit(f"store {storage} {stored}, ptr {self._pointer(address)}")

    def widen(self, text: str, kind: Any) -> Value:
        """A value from the narrow form in which it is stored and passed."""
        if _storage(kind) == "i64":
            return Value(text, kind)
        extension = "sext" if language.c_type(kind)(-1).value < 0 else "zext"
        return Value(self._body.compute(f"{extension} {_storage(kind)} {text} to i64"))

    def parameter(self, name: str, kind: Any) -> str:
        """Bind a parameter, and return its declaration."""
        self.assign(ast.Name(name), self.widen(f"%{name}.given", kind))
        return f"{_storage(kind)} %{name}.given"

    def unsupported(self, node: ast.AST) -> SyntaxError:
        return SyntaxError(f"Native code cannot express `{ast.unparse(node)}` (in {self._function.__qualname__}).")

    def _is_constant(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Attribute):
            return self._is_constant(node.value) and not isinstance(self._resolve(node.value), language.Static)
        return isinstance(node, ast.Constant) or (isinstance(node, ast.Name) and node.id not in self._kinds)

    def _resolve(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self._function.__globals__)

    def _constant(self, value: Any) -> Value:
        if isinstance(value, int):
            return Value(str(ctypes.c_int64(value).value))
        address = self._body.compute(f"ptrtoint ptr {self._symbols.name(value)} to i64")
        return Value(address, value.kind if isinstance(value, language.Static) else int)

    def _pair(self, left: ast.expr, right: ast.expr) -> str:
        return f"i64 {self.evaluate(left).text}, {self.evaluate(right).text}"

    def _pointer(self, address: str) -> str:
        return self._body.compute(f"inttoptr i64 {address} to ptr")

    def _element(self, base: str, index: str, size_bytes: int) -> str:
        return self._body.compute(f"add i64 {base}, {self._body.compute(f'mul i64 {index}, {size_bytes}')}")

    def _place(self, node: ast.expr) -> tuple[str, Any]:
        """The address and type of a field or an element."""
        if isinstance(node, ast.Attribute | ast.Subscript):
            base, kind = self.evaluate(node.value)
            if isinstance(node, ast.Subscript) and kind is language.Words:
                return self._element(base, self.evaluate(node.slice).text, 8), int
            if isinstance(node, ast.Attribute) and node.attr in (fields := inspect.get_annotations(kind)):
                return self._element(base, "1", getattr(kind, node.attr).offset), fields[node.attr]
        raise self.unsupported(node)

    def _choose(self, test: Value, *arms: ast.expr | Value) -> Value:
        body = self._body
        result, blocks, after = (
            ast.Name(f"choice.{body.new_name()[1:]}"),
            [body.new_block() for _ in arms],
            body.new_block(),
        )
        body.branch(test.text, *blocks)
        for block, arm in zip(blocks, arms, strict=True):
            body.enter(block)
            self.assign(result, arm if isinstance(arm, Value) else self.evaluate(arm))
            body.jump(after)
        body.enter(after)
        return self.evaluate(result)

    def _call(self, callee: Any, nodes: list[ast.expr]) -> Value:
        body = self._body
        if callee is ctypes.sizeof:
            return self._constant(size_of(self._resolve(nodes[0])))
        if callee is language.local:
            kind, *count = map(self._resolve, nodes)
            return Value(body.reserve(size_of(kind, *count)), kind)
        if callee is language.address_of:
            is_field = isinstance(nodes[0], ast.Attribute) and not self._is_constant(nodes[0])
            return Value(self._place(nodes[0])[0] if is_field else self.evaluate(nodes[0]).text)
        values = [self.evaluate(node).text for node in nodes]
        if callee is language.words:
            return Value(values[0], language.Words)
        if callee in (min, max):
            return Value(body.compute(f"call i64 @llvm.s{callee.__name__}.i64({_arguments(values)})"))
        if callee in (language.call, language.call_wide):
            return self._invoke(
                self._pointer(values[0]), values[1:], language.Int32 if callee is language.call else int
            )
        signature = inspect.signature(callee)
        arguments = signature.bind(*values).arguments
        if inspect.ismethod(callee):  # Record.at
            kind = callee.__self__
            return Value(self._element(values[0], arguments.get("index", "0"), size_of(kind)), kind)
        if callee in language.INSTRUCTIONS:
            return self._instruction(language.INSTRUCTIONS[callee], arguments)
        return self._invoke(self._symbols.name(callee), values, signature.return_annotation)

    def _invoke(self, function: str, values: list[str], kind: Any) -> Value:
        return self.widen(self._body.compute(f"call {_storage(kind)} {function}({_arguments(values)})"), kind)

    def _instruction(self, templates: Any, arguments: dict[str, str]) -> Value:
        template = string.Template(templates if isinstance(templates, str) else templates[self._symbols.machine])
        pointers = {f"{name}_ptr": self._pointer(text) for name, text in arguments.items()}
        result = self._body.new_name()
        self._body.emit(template.substitute(arguments, r=result, **pointers))
        return Value(result)


def _storage(kind: Any) -> str:
    return f"i{8 * ctypes.sizeof(language.c_type(kind))}"


def _arguments(values: list[str]) -> str:
    return ", ".join(f"i64 {value}" for value in values)
