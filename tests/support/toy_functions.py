"""Functions in the core's language that Python can also run."""

import ctypes

from tvm_ext.codegen.core.language import Int32, Record, UInt8, record


@record
class Narrow(Record):
    small: UInt8
    signed: Int32
    wide: int


def arithmetic(a: int, b: int) -> int:
    return (a * b - (a ^ ~b) + (-a >> 3) + (b << 2) | 1) & max(a, b) + (a * a // (b * b + 1)) % 7 - min(a, b)


def logic(a: int, b: int) -> int:
    return (a and b) + 2 * (a or b or 5) + 3 * (not a) + (7 if a <= b and b != 3 else a > 2)


def loops(a: int, b: int) -> int:
    total = 0
    for outer in range(a & 7, b & 31):
        if outer % 3 == 0:
            continue
        while (a := a >> 1) > 4:
            total, b = b, total + outer
            if total > 900:
                return -total
            elif total < -900:
                break
        total += _gcd(outer, b & 63)
    return total


def _gcd(a: int, b: int) -> int:
    return _gcd(b, a % b) if b else a


def fields(address: int, value: int) -> int:
    second = Narrow.at(address, 1)
    second.small, second.signed = value, value
    second.wide = second.small + second.signed + ctypes.sizeof(Narrow)
    return second.wide
