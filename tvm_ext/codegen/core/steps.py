"""The walker of a table of steps."""

from tvm_ext.codegen.core.language import Record, Words, call, record, words
from tvm_ext.codegen.core.libc import memcpy, now_ns
from tvm_ext.plan import Status

STEP_SHIFT = 32
"""A walk's result is 0, or a step's number from 1, shifted by this much, beside its status."""
_STOPPING = ~int(Status.HALF_OVERFLOW)


@record
class Step(Record):
    """A function that returns `Status` bits, and arguments, of which some may be spare. Null ends a table."""

    function: int
    a: int
    b: int
    c: int
    d: int
    e: int
    f: int


@record
class Transfer(Record):
    """A tensor of a table, and the samples of it that lie one after another."""

    slot: int
    samples: int
    size_bytes: int


def walk(table: int) -> int:
    return walk_timed(table, words(0))


def walk_timed(table: int, clocks_ns: Words) -> int:
    """Call the steps in turn until one fails. After an overflow the walk goes on, and reports the first."""
    result, index = 0, 0
    while (step := Step.at(table, index)).function:
        start_ns = now_ns() if clocks_ns else 0
        status = call(step.function, step.a, step.b, step.c, step.d, step.e, step.f)
        if clocks_ns:
            clocks_ns[index] = now_ns() - start_ns
        index += 1
        if status:
            outcome = index << STEP_SHIFT | (status if status > 0 else Status.FAILED)
            if status & _STOPPING:
                return outcome
            result = result or outcome
    return result


def walk_samples(table: int, samples: int, transfers: int, inputs: int, tensors: int) -> int:
    for sample in range(samples):
        for index in range(inputs):
            tensor = Transfer.at(transfers, index)
            memcpy(tensor.slot, tensor.samples + sample * tensor.size_bytes, tensor.size_bytes)
        if result := walk(table):
            return result
        for index in range(inputs, tensors):
            tensor = Transfer.at(transfers, index)
            memcpy(tensor.samples + sample * tensor.size_bytes, tensor.slot, tensor.size_bytes)
    return 0


def copy_bytes(destination: int, source: int, size_bytes: int) -> int:
    if destination != source:
        memcpy(destination, source, size_bytes)
    return 0
