"""An inference request, and named pools of them."""

import errno
import threading
from collections.abc import Iterable
from typing import Any

from hybrid.archive.driver_error import DriverError
from hybrid.mldev.buffers import BuffSeg, segments
from hybrid.mldev.checks import U16_MAX, integer, invalid
from hybrid.mldev.records import OpStatus


class Op:
    """`input` and `output` take a buffer or a list of buffers: one if the model is PACKED, else one for each tensor.

    `user_ptr` is any object, and `user_u64` is another name for it. `status` and `impl_opaque`, the error code, are
    written at dequeue. `cause` says why the op was last refused or failed, where a code cannot.
    """

    __slots__ = (
        *("model_id", "nb_batches", "user_ptr", "status", "impl_opaque", "cause"),
        *("_input", "_output", "_checked_for", "_checked_batches", "_records", "_places"),
    )

    def __init__(
        self,
        model_id: int = 0,
        nb_batches: int = 1,
        input: object = (),
        output: object = (),
        user_ptr: object = None,
        *,
        user_u64: int | None = None,
    ) -> None:
        self.model_id = model_id
        self.nb_batches = nb_batches
        self._input = segments(input)
        self._output = segments(output)
        self.user_ptr = user_ptr if user_u64 is None else user_u64
        self.status = OpStatus.NOT_PROCESSED
        self.impl_opaque = 0
        self.cause = ""
        # What `admission.admit` last accepted.
        self._checked_for: object = None
        self._checked_batches: object = None
        self._records = 0
        self._places: tuple[Any, ...] = ()
        """If PACKED, the addresses, strides and count of the records. If SPLIT, the input and the output tensors."""

    @property
    def input(self) -> tuple[BuffSeg, ...]:
        return self._input

    @input.setter
    def input(self, buffers: object) -> None:
        if (given := segments(buffers)) != self._input:
            self._input, self._checked_for = given, None

    @property
    def output(self) -> tuple[BuffSeg, ...]:
        return self._output

    @output.setter
    def output(self, buffers: object) -> None:
        if (given := segments(buffers)) != self._output:
            self._output, self._checked_for = given, None

    @property
    def user_u64(self) -> object:
        return self.user_ptr

    @user_u64.setter
    def user_u64(self, value: int) -> None:
        self.user_ptr = value

    def __repr__(self) -> str:
        return f"Op(model_id={self.model_id}, nb_batches={self.nb_batches}, status={self.status.name})"


class OpPool:
    """A fixed stock of zeroed ops. With a `user_size`, each op's `user_ptr` starts as a bytearray of that size."""

    def __init__(self, name: str, size: int, user_size: int) -> None:
        self.name, self.size, self.user_size = name, size, user_size
        self._free = [Op(0, 0, user_ptr=bytearray(user_size) if user_size else None) for _ in range(size)]
        self._lent: set[Op] = set()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """The number of ops that are free."""
        return len(self._free)

    def get(self) -> Op:
        return self.get_bulk(1)[0]

    def put(self, op: Op) -> None:
        self.put_bulk([op])

    def get_bulk(self, n: int) -> list[Op]:
        """All `n` ops, or none and ENOENT."""
        with self._lock:
            if integer("n", n, 0, 2**32 - 1) > len(self._free):
                raise DriverError(errno.ENOENT, f"Pool '{self.name}' has {len(self._free)} free ops, not {n}.")
            ops = [self._free.pop() for _ in range(n)]
            self._lent.update(ops)
            return ops

    def put_bulk(self, ops: Iterable[Op]) -> None:
        ops = list(ops)
        with self._lock:
            if len(self._lent.intersection(ops)) != len(ops):
                raise invalid(f"An op is not from pool '{self.name}', or is put back twice.")
            self._lent.difference_update(ops)
            self._free += ops


_POOLS: dict[str, OpPool] = {}


def op_pool_create(name: str, nb_elts: int, cache_size: int = 0, user_size: int = 0, socket_id: int = -1) -> OpPool:
    """A new pool, or the one of that name if it fits. `cache_size` and `socket_id` have no effect."""
    if not isinstance(name, str):
        raise invalid(f"A pool's name must be a string, got {name!r}.")
    size, user_size = integer("nb_elts", nb_elts, 1, 1 << 24), integer("user_size", user_size, 0, U16_MAX)
    pool = _POOLS[name] if name in _POOLS else _POOLS.setdefault(name, OpPool(name, size, user_size))
    if pool.size < size or pool.user_size != user_size:
        raise DriverError(errno.EEXIST, f"Pool '{name}' exists, with {pool.size} ops and user_size {pool.user_size}.")
    return pool


def op_pool_free(pool: OpPool) -> None:
    """Give up a pool's name."""
    if isinstance(pool, OpPool) and _POOLS.get(pool.name) is pool:
        del _POOLS[pool.name]
