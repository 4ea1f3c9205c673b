"""The global names of a translated module."""

import collections
import ctypes
import types
from collections.abc import Iterable
from typing import Any

from tvm_ext.codegen.core import language


def size_of(kind: Any, count: int = 1) -> int:
    return count * (8 if kind is language.Words else ctypes.sizeof(kind))


def quoted(text: bytes) -> str:
    """Any bytes as an LLVM string or name."""
    return '"' + "".join(f"\\{byte:02X}" for byte in text) + '"'


class Symbols:
    """Names whatever the code refers to, and collects the definitions that this calls for."""

    def __init__(self, machine: str, exported: Iterable[types.FunctionType]) -> None:
        self.machine = machine
        self.definitions: list[str] = []
        self._names: dict[object, str] = {function: f"@{function.__name__}" for function in exported}
        self.untranslated = collections.deque((function, "") for function in self._names)
        """Functions, each with its linkage."""

    def name(self, thing: Any) -> str:
        if thing not in self._names:
            self._names[thing] = self._define(thing)
        return self._names[thing]

    def _define(self, thing: Any) -> str:
        if isinstance(thing, bytes):
            name = f"@text.{len(self._names)}"
            self.definitions.append(f"{name} = private constant [{len(thing) + 1} x i8] c{quoted(thing + bytes(1))}")
        elif isinstance(thing, language.Static):
            name, size_bytes = f"@{thing.name}", size_of(thing.kind, thing.count)
            self.definitions.append(f"{name} = dso_local global [{size_bytes} x i8] zeroinitializer, align 128")
        elif thing in language.EXTERNALS:
            name = f"@{thing.__name__}"
            self.definitions.append(f"declare i64 {name}()")
        else:
            name = f"@{thing.__module__}.{thing.__name__}"
            self.untranslated.append((thing, "internal"))
        return name
