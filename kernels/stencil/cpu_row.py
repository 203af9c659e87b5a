"""The SIMD body of a CPU stencil's row, as LLVM instructions."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from warptune.kernels.cpu.memory import emit_prefetch, emit_store, vector_at
from warptune.kernels.cpu.simd import emit_add_scaled


@intrinsic(prefer_literal=True)
def weigh_row(
    _: Any,
    lanes: Any,
    source: Any,
    row: Any,
    taps: Any,
    span: Any,
    target: Any,
    streaming: Any,
) -> Any:
    """Writes whole vectors of a row from the start of `target`, for the columns first <= at < end.

    `row` has each tap's start in `source`, weight and shift, and `span` is (first, end, width, the longest
    shift). Columns outside the width count as zeros.

    A vector is stored only after the next one has been read: where the arrays lie alike within their pages,
    a load just behind a streaming store waits for it to drain.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        count, length = lanes.literal_value, lanes.literal_value * source.dtype.bitwidth // 8
        vector = ir.VectorType(context.get_data_type(source.dtype), count)
        words = ir.VectorType(ir.IntType(32), count)
        starts, weights, shifts = (
            cgutils.create_struct_proxy(kind)(context, builder, value).data
            for kind, value in zip(row, cgutils.unpack_tuple(builder, values[2]), strict=True)
        )
        first, end, width, reach = cgutils.unpack_tuple(builder, values[4])
        total, pending = (cgutils.alloca_once(builder, vector) for _ in range(2))
        step = cgutils.intp_t(count)

        def spread(value: Any) -> Any:
            one = builder.insert_element(
                ir.Constant(words, None), builder.trunc(value, words.element), words.element(0)
            )
            return builder.shuffle_vector(one, one, ir.Constant(words, None))

        def weigh(at: Any, masked: bool) -> None:
            builder.store(ir.Constant(vector, None), total)
            with cgutils.for_range(builder, values[3]) as loop:
                start, weight, shift = (
                    builder.load(builder.gep(data, [loop.index])) for data in (starts, weights, shifts)
                )
                address = vector_at(context, builder, source, values[1], builder.add(start, at), count)
                if masked:
                    column = builder.add(
                        spread(builder.add(at, shift)), ir.Constant(words, list(range(count)))
                    )
                    inside = builder.icmp_unsigned("<", column, spread(width))
                    kind = ir.FunctionType(vector, [address.type, words.element, inside.type, vector])
                    name = f"llvm.masked.load.v{count}f{source.dtype.bitwidth}.p0"
                    load = cgutils.get_or_insert_function(builder.module, kind, name)
                    x = builder.call(load, [address, words.element(1), inside, ir.Constant(vector, None)])
                else:
                    x = builder.load(address, align=1)
                emit_add_scaled(builder, total, weight, x)

        def store(at: Any) -> None:
            address = vector_at(context, builder, target, values[5], builder.sub(at, first), count)
            emit_store(builder, builder.load(pending), address, length, values[6])

        # The last tap lies furthest on, where nothing has been read.
        furthest = builder.load(builder.gep(starts, [builder.sub(values[3], cgutils.intp_t(1))]))
        with cgutils.for_range_slice(builder, first, end, step) as (at, _):
            near_edge = builder.or_(
                builder.icmp_signed("<", at, reach),
                builder.icmp_signed(">", builder.add(builder.add(at, step), reach), width),
            )
            with builder.if_else(near_edge) as (edge, middle):
                with edge:
                    weigh(at, True)
                with middle:
                    weigh(at, False)
            emit_prefetch(
                builder,
                vector_at(context, builder, source, values[1], builder.add(furthest, at), count),
                length,
            )
            with builder.if_then(builder.icmp_signed(">", at, first)):
                store(builder.sub(at, step))
            builder.store(builder.load(total), pending)
        with builder.if_then(builder.icmp_signed(">", end, first)):
            store(builder.sub(end, step))

    index = numba.int64
    return numba.void(
        lanes, source, row, index, numba.types.UniTuple(index, 4), target, numba.boolean
    ), generate
