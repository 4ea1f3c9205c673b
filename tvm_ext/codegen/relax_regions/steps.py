"""One of TVM's tensor functions as a plain C function of pointers, which needs no runtime."""

import math

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from tvm_ext.codegen.relax_regions.guards import guarded

_SHORTEST_VECTOR_LOOP = 8


def size_bytes(tensor: tirx.Var) -> int:
    """Of a buffer, or of anything else that has a fixed shape and a type."""
    return math.prod(int(size) for size in tensor.shape) * tvm_ffi.dtype(str(tensor.dtype)).itemsize


def lower_step(function: tirx.PrimFunc, symbol: str, target: tvm.target.Target) -> tuple[tirx.PrimFunc, list[int]]:
    """The function, and the sizes of its temporaries. It takes its buffers, the temporaries, then an int32 status."""
    function = _apply(
        _scheduled(_with_infinite_limits(function.specialize(_zero_offsets(function)))),
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
    )
    temporaries = []

    def hoist(allocation: tirx.AllocBuffer) -> tirx.Stmt:
        temporaries.append(allocation.buffer)
        return tirx.Evaluate(0)

    status = _pointer("int32")
    body = guarded(tvm_ffi.structural_map(function.body, (tirx.AllocBuffer, hoist)), status)
    flat = _apply(
        tirx.PrimFunc([*function.params, *temporaries, status], body).with_attr("target", target),
        tirx.transform.FlattenBuffer(),
        tirx.transform.LowerIntrin(),
    )
    pointers = [_pointer(str(buffer.dtype)) for buffer in flat.params[:-1]]
    views = [tirx.DeclBuffer(buffer, data=pointer) for buffer, pointer in zip(flat.params, pointers, strict=False)]
    step = tirx.PrimFunc([*pointers, status], tirx.stmt_seq(*views, flat.body))
    attributes = {"global_symbol": symbol, "target": target, "tirx.noalias": True}
    return step.with_attrs(attributes), [size_bytes(buffer) for buffer in temporaries]


def _pointer(dtype: str) -> tirx.Var:
    return tirx.Var("data", tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))


def _zero_offsets(function: tirx.PrimFunc) -> dict[tirx.Var, tirx.Var]:
    return {
        buffer: tirx.decl_buffer(buffer.shape, buffer.dtype)
        for buffer in function.params
        if isinstance(buffer.elem_offset, tirx.Var)
    }


def _with_infinite_limits(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM starts a maximum from the least finite float, and pads with it, which is wrong if all values are -inf."""
    starts: list[tirx.FloatImm] = []

    def note(block: s_tir.SBlock) -> None:
        if block.init is not None:
            tvm_ffi.structural_walk(block.init, (tirx.FloatImm, starts.append))

    tvm_ffi.structural_walk(function.body, (s_tir.SBlock, note))
    limits = {x.value for x in starts if abs(x.value) == tirx.max_value(x.ty.dtype).value}

    def widen(x: tirx.FloatImm) -> tirx.FloatImm:
        return tirx.FloatImm(x.ty.dtype, x.value * math.inf) if x.value in limits else x

    return function.with_body(tvm_ffi.structural_map(function.body, (tirx.FloatImm, widen)))


def _apply(function: tirx.PrimFunc, *passes: tvm.transform.Pass) -> tirx.PrimFunc:
    return tvm.transform.Sequential(passes)(tvm.IRModule({"main": function}))["main"]


def _scheduled(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Fuses elementwise stages and orders the loops of reductions, so that LLVM can vectorize them."""
    if not isinstance(function.body, s_tir.SBlockRealize) or function.body.block.name_hint != "root":
        return function
    schedule = s_tir.Schedule(function)
    for block in schedule.get_child_blocks(schedule.get_sblock("root")):
        if schedule.get(block).init is not None:
            _order_reduction(schedule, block)
        elif _is_read_once(schedule, block):
            try:
                schedule.compute_inline(block)
            except s_tir.ScheduleError:  # it is a result, or not a plain assignment
                continue
    return schedule.mod["main"]


def _is_read_once(schedule: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> bool:
    """Whether inlining the block would not repeat its work."""
    readers = schedule.get_consumers(block)
    return len(readers) == 1 and 0 < _iterations(schedule.get(readers[0])) <= _iterations(schedule.get(block))


def _iterations(block: s_tir.SBlock) -> int:
    return math.prod(getattr(axis.dom.extent, "value", 0) for axis in block.iter_vars)


def _order_reduction(schedule: s_tir.Schedule, block: s_tir.schedule.SBlockRV) -> None:
    """TVM puts the reduction innermost, where each sum waits for the last. Accumulate a row of results instead."""
    axes, loops = schedule.get(block).iter_vars, schedule.get_loops(block)
    if len(axes) != len(loops):
        return
    summed = [loop for loop, axis in zip(loops, axes, strict=True) if axis.iter_type == tirx.IterVar.CommReduce]
    kept = [
        (loop, axis)
        for loop, axis in zip(loops, axes, strict=True)
        if axis.iter_type == tirx.IterVar.DataPar and getattr(axis.dom.extent, "value", 0) > 1
    ]
    if not summed or not kept:
        return
    row, axis = kept[-1]
    strided = any(span.min.same_as(axis.var) for read in schedule.get(block).reads for span in read.region[:-1])
    if axis.dom.extent.value >= _SHORTEST_VECTOR_LOOP and not strided:
        schedule.reorder(*summed, row)
    schedule.decompose_reduction(block, summed[0])
