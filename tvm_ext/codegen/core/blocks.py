"""The body of an LLVM function, written as if variables could be assigned many times."""

import dataclasses
import itertools


@dataclasses.dataclass(eq=False)
class Block:
    label: str
    lines: list[str] = dataclasses.field(default_factory=list)
    assigned: dict[str, str] = dataclasses.field(default_factory=dict)
    predecessors: list["Block"] = dataclasses.field(default_factory=list)

    def value(self, variable: str) -> str:
        return self.assigned.get(variable, f"%{variable}.{self.label}")


class Body:
    """Every block starts with a phi for every variable. LLVM's code generator removes those that are idle."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._entry = self.current = self.new_block()
        self._reachable = [self._entry]

    def new_block(self) -> Block:
        return Block(f"b{next(self._numbers)}")

    def new_name(self) -> str:
        return f"%t{next(self._numbers)}"

    def enter(self, block: Block) -> None:
        self.current = block
        if block.predecessors:
            self._reachable.append(block)

    def emit(self, line: str) -> None:
        self.current.lines.append(line)

    def compute(self, operation: str) -> str:
        name = self.new_name()
        self.emit(f"{name} = {operation}")
        return name

    def reserve(self, size_bytes: int) -> str:
        """The address of room on the stack, which a loop does not reserve again."""
        name = self.new_name()
        self._entry.lines.insert(0, f"{name} = alloca [{size_bytes} x i8], align 16")
        return self.compute(f"ptrtoint ptr {name} to i64")

    def jump(self, target: Block) -> None:
        self._leave(f"br label %{target.label}", target)

    def branch(self, value: str, if_set: Block, if_zero: Block) -> None:
        is_set = self.compute(f"icmp ne i64 {value}, 0")
        self._leave(f"br i1 {is_set}, label %{if_set.label}, label %{if_zero.label}", if_set, if_zero)

    def give(self, value: str) -> None:
        self._leave(f"ret i64 {value}")

    def _leave(self, line: str, *targets: Block) -> None:
        self.emit(line)
        if self.current in self._reachable:
            for target in targets:
                target.predecessors.append(self.current)
        self.current = self.new_block()

    def text(self) -> str:
        variables = sorted({variable for block in self._reachable for variable in block.assigned})
        self._entry.assigned = dict.fromkeys(variables, "0") | self._entry.assigned
        lines = []
        for block in self._reachable:
            lines.append(f"{block.label}:")
            for variable in variables if block.predecessors else ():
                sources = ", ".join(f"[{source.value(variable)}, %{source.label}]" for source in block.predecessors)
                lines.append(f"%{variable}.{block.label} = phi i64 {sources}")
            lines += block.lines
        return "\n".join(lines)
