"""Functions in the core's language as LLVM IR."""

import ast
import inspect
import textwrap
import types
from collections.abc import Callable, Iterable
from typing import Any

from tvm_ext.codegen.core import language
from tvm_ext.codegen.core.blocks import Block, Body
from tvm_ext.codegen.core.expressions import Expressions
from tvm_ext.codegen.core.symbols import Symbols


def public_functions(*modules: types.ModuleType) -> list[Any]:
    """The native functions that these modules define under a public name."""
    return [
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
        if function not in language.EXTERNALS and function not in language.INSTRUCTIONS
    ]


def translate(functions: Iterable[Callable[..., Any]], machine: str) -> str:
    """A module that exports these functions, and holds whatever they call."""
    symbols = Symbols(machine, functions)  # type: ignore[arg-type]
    while symbols.untranslated:
        function, linkage = symbols.untranslated.popleft()
        symbols.definitions.append(_Function(function, symbols).text(linkage))
    return "\n".join(symbols.definitions)


class _Function:
    def __init__(self, function: Any, symbols: Symbols) -> None:
        self._function, self._name = function, symbols.name(function)
        self._body = Body()
        self._expressions = Expressions(function, symbols, self._body)
        self._loops: list[tuple[Block, Block]] = []
        """Where `continue` and `break` lead, innermost last."""

    def text(self, linkage: str) -> str:
        declared = inspect.signature(self._function).parameters.values()
        parameters = ", ".join(self._expressions.parameter(each.name, each.annotation) for each in declared)
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(self._function))).body[0]
        self._run(definition.body)
        self._body.give("0")
        return f"define {linkage} i64 {self._name}({parameters}) nounwind {{\n{self._body.text()}\n}}"

    def _run(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        body, evaluate, assign = self._body, self._expressions.evaluate, self._expressions.assign
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(value):
                evaluate(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                for target, result in zip(targets, list(map(evaluate, values)), strict=True):
                    assign(target, result)
            case ast.Assign([target], value):
                assign(target, evaluate(value))
            case ast.AugAssign(target, operator, value):
                assign(target, evaluate(ast.BinOp(target, operator, value)))
            case ast.Return(returned):
                body.give(evaluate(returned).text if returned else "0")
            case ast.If(test, chosen, otherwise):
                self._if(test, chosen, otherwise)
            case ast.While(test, statements, []):
                self._loop(test, statements, [])
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), [_] | [_, _] as bounds), statements, []):
                end = ast.Name(f"end.{body.new_name()[1:]}")
                assign(end, evaluate(bounds[-1]))
                assign(index, evaluate(bounds[0] if bounds[1:] else ast.Constant(0)))
                advance = ast.AugAssign(index, ast.Add(), ast.Constant(1))
                self._loop(ast.Compare(index, [ast.Lt()], [end]), statements, [advance])
            case ast.Continue():
                body.jump(self._loops[-1][0])
            case ast.Break():
                body.jump(self._loops[-1][1])
            case _:
                raise self._expressions.unsupported(node)

    def _if(self, test: ast.expr, *arms: list[ast.stmt]) -> None:
        body = self._body
        blocks, after = [body.new_block() for _ in arms], body.new_block()
        body.branch(self._expressions.evaluate(test).text, *blocks)
        for block, statements in zip(blocks, arms, strict=True):
            self._fill(block, statements, after)
        body.enter(after)

    def _loop(self, test: ast.expr, statements: list[ast.stmt], advance: list[ast.stmt]) -> None:
        body = self._body
        head, turn, foot, after = (body.new_block() for _ in range(4))
        body.jump(head)
        body.enter(head)
        body.branch(self._expressions.evaluate(test).text, turn, after)
        self._loops.append((foot, after))
        self._fill(turn, statements, foot)
        self._loops.pop()
        self._fill(foot, advance, head)
        body.enter(after)

    def _fill(self, block: Block, statements: list[ast.stmt], successor: Block) -> None:
        self._body.enter(block)
        self._run(statements)
        self._body.jump(successor)
