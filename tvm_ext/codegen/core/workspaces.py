"""Temporary memory for legacy kernels.

`malloc` may hand a large block back to the system when it is freed, and then every run pays for its page faults. So a
few large blocks are kept, but never more than were in use at once.
"""

from tvm_ext.codegen.core import libc
from tvm_ext.codegen.core.language import Int32, Words, address_of, exchange, replace_if, static, words

_LARGE_BYTES = 128 << 10
_HEADER_BYTES = 64
"""Before each workspace, for its size."""
_MOST_SPARES = 16
_SPARES = static("spare_workspaces", Words, _MOST_SPARES)


def allocate_workspace(device_type: Int32, device_id: Int32, size_bytes: int) -> int:
    block = _take_spare(size_bytes) if size_bytes >= _LARGE_BYTES else 0
    if not block and (block := libc.allocate(_HEADER_BYTES + size_bytes)):
        words(block)[0] = size_bytes
    return block and block + _HEADER_BYTES


def free_workspace(device_type: Int32, device_id: Int32, workspace: int) -> int:
    block = workspace - _HEADER_BYTES
    if words(block)[0] < _LARGE_BYTES or not _keep(block):
        libc.free(block)
    return 0


def _keep(block: int) -> bool:
    index = 0
    while index < _MOST_SPARES and not replace_if(address_of(_SPARES) + 8 * index, 0, block):
        index += 1
    return index < _MOST_SPARES


def _take_spare(size_bytes: int) -> int:
    """If none is large enough, one is freed to make way for a new one. So in time they suffice."""
    found = 0
    for index in range(_MOST_SPARES):
        if _SPARES[index] and (block := exchange(address_of(_SPARES) + 8 * index, 0)):
            if found and not _keep(found):
                libc.free(found)
            found = block
            if words(found)[0] >= size_bytes:
                return found
    libc.free(found)
    return 0
