"""Intrinsics that keep a core's loads and stores flowing."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64
AHEAD_BYTES = 4096
# For a loop that reads from several places at once, whose lines must all fit in the nearest cache.
NEAR_BYTES = 512
# An output larger than this would not stay in the cache, so it is written past it, without being read first.
STREAMING_BYTES = 2**25


def vector_at(context: Any, builder: Any, array: Any, value: Any, index: Any, count: int) -> Any:
    """The address of `count` elements of a contiguous array, as one vector."""
    data = cgutils.create_struct_proxy(array)(context, builder, value).data
    vector = ir.VectorType(context.get_data_type(array.dtype), count)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def emit_prefetch(builder: Any, address: Any, length: int, ahead: int = AHEAD_BYTES) -> None:
    """The hardware's own prefetcher stops at every page boundary. A prefetch past the end is harmless."""
    word, pointer = ir.IntType(32), cgutils.voidptr_t
    signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    for offset in range(ahead, ahead + length, LINE_BYTES):
        line = builder.gep(builder.bitcast(address, pointer), [word(offset)])
        builder.call(function, [line, word(0), word(2), word(1)])  # to read, into L2, data


@intrinsic(prefer_literal=True)
def prefetch(_: Any, array: Any, at: Any, count: Any, ahead: Any) -> Any:
    """Asks for `count` elements, `ahead` bytes on from `at`. Both must be constants."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        length = count.literal_value * context.get_abi_sizeof(context.get_data_type(array.dtype))
        address = builder.gep(
            cgutils.create_struct_proxy(array)(context, builder, values[0]).data, [values[1]]
        )
        emit_prefetch(builder, address, length, ahead.literal_value)

    return numba.void(array, numba.int64, count, ahead), generate


def emit_store(builder: Any, vector: Any, address: Any, length: int, streaming: Any) -> None:
    """A streaming store needs whole, aligned cache lines; any other is an ordinary one."""
    within = builder.and_(builder.ptrtoint(address, cgutils.intp_t), cgutils.intp_t(LINE_BYTES - 1))
    whole = builder.and_(cgutils.is_null(builder, within), ir.IntType(1)(length % LINE_BYTES == 0))
    with builder.if_else(builder.and_(streaming, whole)) as (past_the_cache, otherwise):
        with past_the_cache:
            store = builder.store(vector, address, align=LINE_BYTES)
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
            # Without a barrier LLVM merges the two stores into one ordinary one.
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)
        with otherwise:
            builder.store(vector, address, align=1)


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """An argument without its reference count, whose atomic updates at every slice would stall the loads."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        copy = cgutils.create_struct_proxy(array)(context, builder, values[0])
        copy.meminfo = cgutils.get_null_value(copy.meminfo.type)
        return copy._getvalue()

    return array(array), generate


@intrinsic
def count_up(_: Any, counters: Any, at: Any) -> Any:
    """Adds one to a counter that threads share, after this thread's earlier writes, and gives its old
    value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.create_struct_proxy(counters)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(data, [values[1]]), cgutils.intp_t(1), "release")

    return numba.int64(counters, numba.int64), generate


@intrinsic
def counted(_: Any, counters: Any, at: Any) -> Any:
    """Reads such a counter, before this thread's later reads."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = cgutils.create_struct_proxy(counters)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "acquire", 8)

    return numba.int64(counters, numba.int64), generate
