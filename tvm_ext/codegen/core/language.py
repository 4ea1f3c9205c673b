# mypy: disable-error-code="empty-body"
"""The subset of Python in which native code is written, and its primitives.

Every value is a signed 64-bit integer, and an address is one too. A variable, parameter or field whose type is a
`Record` or `Words` holds that thing's address. There are assignments, `if`, `while`, `for` over a `range` of step 1,
integer operators (`//` and `%` round toward zero), `min`, `max`, and calls with positional arguments. A global name
stands for its value at translation; `bytes` stand for the address of a C string.
"""

import ctypes
import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self, TypeVar

Int32 = Annotated[int, ctypes.c_int32]
UInt16 = Annotated[int, ctypes.c_uint16]
UInt8 = Annotated[int, ctypes.c_uint8]

_T = TypeVar("_T")
_R = TypeVar("_R", bound="Record")
_F = TypeVar("_F", bound=Callable[..., Any])


def c_type(annotation: object) -> Any:
    """How a value of this type is stored and passed."""
    return typing.get_args(annotation)[1] if typing.get_origin(annotation) is Annotated else ctypes.c_int64


class Record(ctypes.Structure):
    """A structure that Python and native code share. Decorate each subclass with `record`."""

    @classmethod
    def at(cls, address: int, index: int = 0) -> Self:
        """An element of the array of such records that starts at `address`."""
        return cls.from_address(address + index * ctypes.sizeof(cls))


def record(cls: type[_R]) -> type[_R]:
    """Lay out a record's annotated fields as C would."""
    cls._fields_ = [(name, c_type(annotation)) for name, annotation in inspect.get_annotations(cls).items()]
    return cls


class Words:
    """An array of 64-bit integers."""

    def __getitem__(self, index: int) -> int: ...
    def __setitem__(self, index: int, value: int) -> None: ...


@dataclasses.dataclass(frozen=True)
class Static:
    name: str
    kind: type
    count: int


def static(name: str, kind: type[_T], count: int = 1) -> _T:
    """An exported variable of `count` records or words. It starts as zeros, on a cache line of its own."""
    return typing.cast(_T, Static(name, kind, count))


EXTERNALS: set[object] = set()
INSTRUCTIONS: dict[object, str | Mapping[str, str]] = {}


def external(stub: _F) -> _F:
    """Declare a C function of this name, which the dynamic loader will find."""
    EXTERNALS.add(stub)
    return stub


def instruction(template: str | Mapping[str, str]) -> Callable[[_F], _F]:
    """Define a primitive by its LLVM IR, for all machines or for each.

    In the template, `$name` is an argument, `$name_ptr` the same as a pointer, and `$r` the result. Temporaries are
    `$r.1` and so on.
    """

    def register(stub: _F) -> _F:
        INSTRUCTIONS[stub] = template
        return stub

    return register


def address_of(thing: object) -> int:
    """The address of a function, a record, words, a record's field or a string."""


def words(address: int) -> Words:
    """The array that starts at `address`."""


def local(kind: type[_T], count: int = 1) -> _T:
    """Room for `count` records, or words, until the function returns. Its contents are undefined."""


def call(function: int, *arguments: object) -> int:
    """Call the function at an address, and return its result as an int32."""


def call_wide(function: int, *arguments: object) -> int:
    """The same for a function that returns 64 bits."""


@instruction("$r = load atomic i64, ptr $address_ptr acquire, align 8")
def atomic_load(address: int) -> int: ...


@instruction("store atomic i64 $value, ptr $address_ptr release, align 8")
def atomic_store(address: int, value: int) -> None: ...


@instruction("$r = atomicrmw xchg ptr $address_ptr, i64 $value seq_cst")
def exchange(address: int, value: int) -> int:
    """Returns the old value, as do `atomic_add` and `atomic_or`."""


@instruction("$r = atomicrmw add ptr $address_ptr, i64 $value seq_cst")
def atomic_add(address: int, value: int) -> int: ...


@instruction("$r = atomicrmw or ptr $address_ptr, i64 $value seq_cst")
def atomic_or(address: int, value: int) -> int: ...


@instruction("""$r.1 = cmpxchg ptr $address_ptr, i64 $old, i64 $new seq_cst seq_cst
    $r.2 = extractvalue {i64, i1} $r.1, 1
    $r = zext i1 $r.2 to i64""")
def replace_if(address: int, old: int, new: int) -> bool:
    """Atomically store `new` if the word still holds `old`, and say whether it did."""


@instruction({"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"})
def pause() -> None:
    """Tell the CPU that this loop waits for another thread."""
