"""Compiles a formula to a loop along a few rows at once, in which each value is one SIMD vector."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from warptune.kernels.cpu.vectors import emit_convert, emit_spread
from warptune.kernels.formula.graph import HERE, Formula, Offset
from warptune.kernels.formula.operations import COMPARISONS, LIBRARY
from warptune.kernels.formula.schedule import Value, schedule

VECTOR_BYTES, CHUNK, MAX_STAGED = 32, 1024, 24
_INDEX = ir.IntType(64)
SIGNATURE = ir.FunctionType(ir.VoidType(), [_INDEX] * 6)
_INSTRUCTIONS = ("sqrt", "abs", "floor", "ceil", "trunc", "round", "copysign")
NEUTRAL = {"sum": 0.0, "next_sum": 0.0, "min": np.inf, "max": -np.inf}


class Rows(NamedTuple):
    """The function at `address` takes (sources, targets, numbers, totals, count, rows).

    `sources` has an address for each of `reads`, and `targets` for each row of each stored result. It reads
    and writes whole vectors of `lanes`, but only `count` points of the first `rows` rows add to the `totals`.
    `count` is at most `chunk`. A read is a field, its offsets along z and y, and its lowest and highest on x.
    """

    address: int
    lanes: int
    chunk: int
    reads: np.ndarray
    library: Any


@functools.lru_cache(maxsize=256)
def compiled_rows(formula: Formula, rows: int, stage: bool, dtype: np.dtype, fields: int) -> Rows:
    """`numbers` holds a place for each field, used by those of no axes, and then the formula's numbers.

    With `stage`, each intermediate field gets a loop of its own, into rows that stay in the nearest cache.
    """
    with global_compiler_lock:
        library = cpu_target.target_context.codegen().create_library("formula")
        module = library.create_ir_module("formula")
        writer = _Writer(formula, rows, dtype, fields, ir.Function(module, SIGNATURE, "formula_rows"))
        writer.write(worth_staging(formula) if stage else [])
        library.add_ir_module(module)
        address = library.get_pointer_to_function("formula_rows")
    reads = np.array([(*key, min(xs), max(xs)) for key, xs in writer.reads.items()], np.int64)
    return Rows(address, writer.lanes, writer.chunk, reads.reshape(-1, 5), library)


@functools.lru_cache(maxsize=256)
def worth_staging(formula: Formula) -> list[int]:
    """The nodes that are used at several places along x, and cost more than a store and some loads."""
    places: list[set[int]] = [set() for _ in formula.nodes]
    for ref in [ref for node in formula.nodes for ref in node.args] + [ref for _, ref in formula.results]:
        places[ref.node].add(ref.offset[2])
    costs: list[int] = []
    staged = []
    for at, node in enumerate(formula.nodes):
        own = 8 if node.op in LIBRARY or node.op == "div" else 1
        costs.append(own + sum(costs[ref.node] for ref in node.args) if node.args and not node.uniform else 0)
        if len(places[at]) > 1 and costs[at] >= 4:
            staged.append(at)
            costs[at] = 0
    return staged[:MAX_STAGED]


@functools.cache
def _vector_function(name: str) -> int | None:
    """From glibc, where it has the function and the processor has AVX2."""
    if "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(","):
        with suppress(OSError, AttributeError):
            return ctypes.cast(getattr(ctypes.CDLL("libmvec.so.1"), name), ctypes.c_void_p).value
    return None


class _Writer:
    def __init__(self, formula: Formula, rows: int, dtype: np.dtype, fields: int, function: Any) -> None:
        plan = schedule(formula, (1, rows, 1), False, False)
        assert plan is not None
        self.formula, self.plan, self.fields, self.arguments = formula, plan, fields, function.args
        self.builder, double = ir.IRBuilder(function.append_basic_block()), dtype.itemsize == 8
        self.held, self.real = numba.from_dtype(dtype), numba.float64 if double else numba.float32
        self.lanes = VECTOR_BYTES * 8 // self.real.bitwidth
        self.vector = ir.VectorType(ir.DoubleType() if double else ir.FloatType(), self.lanes)
        self.element = ir.IntType(16) if dtype.itemsize == 2 else self.vector.element
        self.uniform: dict[Value, Any] = {}
        self.values: dict[Value, Any] = {}
        self.reads: dict[Offset, list[int]] = {}
        self.staged: dict[int, dict[tuple[int, int], Any]] = {}
        self._sources: dict[Offset, Any] = {}
        self.chunk = CHUNK

    def __contains__(self, value: object) -> bool:
        """Whether it needs no computing."""
        return value in self.values or (isinstance(value, tuple) and value[0] in self.staged)

    @contextmanager
    def _loop(self, low: int, high: int) -> Iterator[None]:
        """From `low` to `high` past the last vector's end. Its own last vector may overlap the one before."""
        builder, lanes = self.builder, _INDEX(self.lanes)
        count = builder.select(builder.icmp_signed("<", self.arguments[4], lanes), lanes, self.arguments[4])
        end, self.values, self._span = builder.add(count, _INDEX(high)), dict(self.uniform), (low, high)
        last = builder.sub(end, lanes)
        with cgutils.for_range_slice(builder, _INDEX(low), end, lanes) as (x, _):
            self.x = builder.select(builder.icmp_signed("<", x, last), x, last) if low < high else x
            yield

    def _stage(self, node: int) -> None:
        (_, _, low), (_, _, high) = self.formula.boxes[node]
        rows, builder = {}, self.builder
        for z, y in sorted({at[:2] for at in self.plan.computed[node]}):
            row = cgutils.alloca_once(builder, self.vector, (self.chunk + high - low) // self.lanes + 1)
            rows[z, y] = builder.gep(builder.bitcast(row, self.vector.element.as_pointer()), [_INDEX(-low)])
        with self._loop(low, high):
            for (z, y), row in rows.items():
                builder.store(self._value((node, (z, y, 0))), self._vector_at(row, 0), align=1)
        self.staged[node] = rows

    def write(self, staged: list[int]) -> None:
        builder, formula, rows = self.builder, self.formula, self.plan.patch[1]
        _, targets, _, totals, count, live = self.arguments
        outs = [self._row(targets, at) for at in range(rows * len(formula.stored))]
        sums = [cgutils.alloca_once_value(builder, self.vector(NEUTRAL[kind])) for kind, _ in formula.totals]
        words = ir.VectorType(ir.IntType(self.real.bitwidth), self.lanes)
        for at, node in enumerate(formula.nodes):
            if node.uniform:
                self.uniform[at, HERE] = self._value((at, HERE))
        self.chunk //= 2 if staged else 1
        for at in staged:
            self._stage(at)
        with self._loop(0, 0):
            for row in range(rows):
                for at, ref in enumerate(formula.stored):
                    x = self._value(self.plan.at(ref, (0, row, 0)))
                    x = emit_convert(None, builder, x, self.real, self.held)
                    builder.store(x, self._vector_at(outs[at * rows + row], 0), align=1)
                left = builder.select(builder.icmp_signed(">", live, _INDEX(row)), count, _INDEX(0))
                left = builder.trunc(builder.sub(left, self.x), words.element)
                wanted = builder.icmp_signed(
                    "<", words(list(range(self.lanes))), emit_spread(builder, left, self.lanes)
                )
                for total, (kind, ref) in zip(sums, formula.totals, strict=True):
                    x = self._value(self.plan.at(ref, (0, row, 0)))
                    x = builder.select(wanted, x, self.vector(NEUTRAL[kind]))
                    builder.store(self._combined(kind, builder.load(total), x), total)
        wide = ir.VectorType(ir.DoubleType(), self.lanes)
        for at, (total, (kind, _)) in enumerate(zip(sums, formula.totals, strict=True)):
            place, x = self._item(totals, wide, at), builder.fpext(builder.load(total), wide)
            builder.store(self._combined(kind, builder.load(place, align=1), x), place, align=1)
        builder.ret_void()

    def _item(self, address: Any, kind: Any, at: int) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, kind.as_pointer()), [_INDEX(at)])

    def _row(self, table: Any, at: int) -> Any:
        with self.builder.goto_entry_block():
            return self._item(self.builder.load(self._item(table, _INDEX, at)), self.element, 0)

    def _vector_at(self, row: Any, shift: int) -> Any:
        first = self.builder.gep(row, [self.builder.add(self.x, _INDEX(shift))])
        return self.builder.bitcast(first, ir.VectorType(row.type.pointee, self.lanes).as_pointer())

    def _value(self, wanted: Value) -> Any:
        for value in self.plan.missing(wanted, self):
            self.values[value] = self._computed(value, [self._value(need) for need in self.plan.needs(value)])
        if wanted in self.values:
            return self.values[wanted]
        node, (z, y, x) = wanted
        return self.builder.load(self._vector_at(self.staged[node][z, y], x), align=1)

    def _computed(self, value: Value, args: list[Any]) -> Any:
        builder, node, (z, y, x) = self.builder, self.formula.nodes[value[0]], value[1]
        if (op := node.op) == "field":
            if (key := (int(node.value), z, y)) not in self._sources:
                self._sources[key] = self._row(self.arguments[0], len(self._sources))
            self.reads.setdefault(key, []).extend(x + end for end in self._span)
            loaded = builder.load(self._vector_at(self._sources[key], x), align=1)
            return emit_convert(None, builder, loaded, self.held, self.real)
        if op == "constant":
            return builder.fptrunc(ir.VectorType(ir.DoubleType(), self.lanes)(float(node.value)), self.vector)
        if op in ("number", "point"):
            at = int(node.value) + self.fields * (op == "number")
            number = builder.load(self._item(self.arguments[2], ir.DoubleType(), at))
            return emit_spread(builder, builder.fptrunc(number, self.vector.element), self.lanes)
        if op in COMPARISONS:
            compare = builder.fcmp_unordered if op == "ne" else builder.fcmp_ordered
            return builder.select(compare(COMPARISONS[op], *args), self.vector(1), self.vector(0))
        if op == "where":
            return builder.select(builder.fcmp_unordered("!=", args[0], self.vector(0)), *args[1:])
        if op in ("minimum", "maximum"):
            return self._combined(op[:3], *args)
        if op in ("fma", "fms", "fnma"):
            a, b, c = args
            signed = [builder.fneg(a) if op == "fnma" else a, b, builder.fneg(c) if op == "fms" else c]
            return self._intrinsic("fmuladd", signed)
        if op in LIBRARY:
            return (self._intrinsic if op in _INSTRUCTIONS else self._from_c)(LIBRARY[op], args)
        return getattr(builder, f"f{op}")(*args)

    def _combined(self, kind: str, a: Any, b: Any) -> Any:
        """NaN propagates, and -0 is less than +0."""
        builder = self.builder
        if kind not in ("min", "max"):
            return builder.fadd(a, b)
        words = ir.VectorType(ir.IntType(64 if a.type.element == ir.DoubleType() else 32), self.lanes)
        tied = (builder.or_ if kind == "min" else builder.and_)(*[builder.bitcast(x, words) for x in (a, b)])
        best = builder.select(builder.fcmp_ordered("<" if kind == "min" else ">", a, b), a, b)
        best = builder.select(builder.fcmp_ordered("==", a, b), builder.bitcast(tied, a.type), best)
        return builder.select(builder.fcmp_unordered("uno", a, a), a, best)

    def _intrinsic(self, name: str, args: list[Any]) -> Any:
        name, kind = f"llvm.{name}.v{self.lanes}f{self.real.bitwidth}", self._taking(self.vector, args)
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def _from_c(self, name: str, args: list[Any]) -> Any:
        builder, name = self.builder, name + "f" * (self.real is numba.float32)
        if address := _vector_function(f"_ZGVdN{self.lanes}{'v' * len(args)}_{name}"):
            return builder.call(
                builder.inttoptr(_INDEX(address), self._taking(self.vector, args).as_pointer()), args
            )
        function = cgutils.get_or_insert_function(
            builder.module, self._taking(self.vector.element, args), name
        )
        result = self.vector(None)
        for lane in map(_INDEX, range(self.lanes)):
            one = builder.call(function, [builder.extract_element(x, lane) for x in args])
            result = builder.insert_element(result, one, lane)
        return result

    @staticmethod
    def _taking(kind: Any, args: list[Any]) -> Any:
        return ir.FunctionType(kind, [kind] * len(args))
