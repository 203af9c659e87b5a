"""Writes the CUDA C++ of one pass. A thread owns a patch of adjacent points; each value is a variable."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from warptune.kernels.core.dtypes import ITEMSIZE
from warptune.kernels.formula.graph import Offset, Ref, plus
from warptune.kernels.formula.operations import ARITHMETIC, COMPARISONS, LIBRARY
from warptune.kernels.formula.schedule import Value, points
from warptune.kernels.formula.tiles import Tile
from warptune.kernels.stencil.boundaries import FOLDED

_EXPRESSIONS = {
    **{op: f"{{0}} {sign} {{1}}" for op, sign in (ARITHMETIC | COMPARISONS).items()},
    "neg": "-{0}",
    "where": "{0} != 0 ? {1} : {2}",
    "minimum": "extreme<false>({0}, {1})",
    "maximum": "extreme<true>({0}, {1})",
    "stored": "stored({0})",
    "fma": "fma{f}({0}, {1}, {2})",
    "fms": "fma{f}({0}, {1}, -{2})",
    "fnma": "fma{f}(-{0}, {1}, {2})",
}


class Operand(NamedTuple):
    """`like` is the first operand with the same strides. `step` is that along x, or None if above 1."""

    like: int
    step: int | None
    vector: int


class Form(NamedTuple):
    """All that the code depends on. `whole` says that no thread's patch crosses the end of a row.

    Numbers come by value, or else are `live` in device memory, with that dtype and at those offsets.
    Totals leave out `strips` of these widths at both ends of each axis.
    """

    tile: Tile
    boundaries: tuple[str, ...]
    operands: tuple[Operand, ...]
    outer: int
    numbers: int
    live: tuple[str, tuple[int, ...]] | None
    whole: bool
    unroll: int
    strips: tuple[int, ...] = (0, 0, 0)


class Writer:
    """Lines go `before` the march or into its `body`. `step` counts planes from the block's first, `z`."""

    name = "formula"
    own_parameters: tuple[str, ...] = ("Index planes",)

    def __init__(self, form: Form) -> None:
        self.form, self.tile, self.plan = form, form.tile, form.tile.schedule
        self.formula, self.origin = self.plan.formula, form.tile.origin
        self.fields = len(form.operands) - len(self.formula.stored)
        self.kinds = [kind.upper() for kind, _ in self.formula.totals]
        self.before: list[str] = []
        self.body: list[str] = []
        self.names: dict[Value, str] = {}
        self._lets: dict[str, str] = {}
        self._parts: dict[Value, tuple[str, int]] = {}
        self._slots = {value: slot for slot, value in enumerate(self.plan.lent)}

    def let(self, lines: list[str], expression: str, kind: str = "auto") -> str:
        if expression not in self._lets:
            self._lets[expression] = f"v{len(self._lets)}"
            lines.append(f"const {kind} {self._lets[expression]} = {expression};")
        return self._lets[expression]

    def text(self) -> str:
        plan, tile = self.plan, self.tile
        self._place_block()
        carried = [(node, at) for node, places in enumerate(plan.carried) for at in sorted(places)]
        for number, value in enumerate(carried):
            self.names[value] = f"c{number}"
            self.before.append(f"Real c{number} = 0;")
        self._start_rings()
        for node in plan.reads:
            self._plan_reads(node)
        newer = [(node, plus(at, (plan.patch[0], 0, 0))) for node, at in carried]
        if not tile.shuffles:
            self._lend()
        self._finish_points()
        for value in reversed(newer):  # each then finds the register of the one after it free
            self.value(value)
        moves = [f"c{number} = {self.names[value]};" for number, value in enumerate(newer)]
        self.body += [*moves, *[f"ring{node}.advance();" for node in tile.rings]]
        loop = f"for (int step = {-plan.warm_up}; step < count; step += {plan.patch[0]}) {{"
        opening = (
            [f"#pragma unroll {self.form.unroll}", loop] if tile.marches else ["{", "constexpr int step = 0;"]
        )
        return "\n".join(
            [*self._signature(), *self.before, *opening, *self.body, "}", *self._publish(), "}\n"]
        )

    def _signature(self) -> list[str]:
        form = self.form
        pointers = [
            f"{'const ' * (at < self.fields)}T* __restrict__ p{at}" for at in range(len(form.operands))
        ]
        sizes = [f"Index {name}" for name in ("nz", "ny", "nx", "mz", "my", "mx")] + [*self.own_parameters]
        sizes += [f"unsigned n{axis}" for axis in range(form.outer)]
        for like in sorted({operand.like for operand in form.operands}):
            sizes += [f"Index s{like}_{axis}" for axis in (*range(form.outer), "z", "y", "x")]
        parameters = ", ".join([*pointers, "Real* partial", *sizes, "const Numbers numbers"])
        held = f"const {form.live[0]}* at" if form.live else f"Real at[{max(form.numbers, 1)}]"
        return [
            f"struct Numbers {{ {held}; }};",
            f'extern "C" __global__ void __launch_bounds__(THREADS) {self.name}({parameters}) {{',
        ]

    def _place_block(self) -> None:
        tile, ((above, below), (left, right)) = self.tile, self.plan.margins
        (height, length), (planes, rows, width) = tile.shape, self.plan.patch
        each = "planes" if tile.marches else planes
        layer = f"next((mz + {each} - 1) / {each})" if self.form.outer else "Index(rest)"
        self.before += [
            f"const int tx = threadIdx.x % {tile.lanes}, ty = threadIdx.x / {tile.lanes};",
            *self._start_counting(),
            f"const Index left = next((mx + {length - 1}) / {length}) * {length} - {left * width};",
            f"const Index top = next((my + {height - 1}) / {height}) * {height} - {above * rows};",
            f"const Index z = {layer} * {each};",
            f"const Index x = left + tx * {width}, y = top + ty * {rows};",
            f"const int count = least(Index({each}), mz - z);",
            f"const bool gives = tx >= {left} && tx < {tile.lanes - right} && ty >= {above}"
            f"{f' && ty < {tile.threads // tile.lanes - below}' * bool(below)};",
            *self._place_outer(),
            *self._start_totals(),
        ]

    def _start_counting(self) -> list[str]:
        return [
            "unsigned rest = blockIdx.x;",
            "const auto next = [&](unsigned n) { const Index at = rest % n; rest /= n; return at; };",
        ]

    def _place_outer(self) -> list[str]:
        lines = []
        for axis in reversed(range(self.form.outer)):
            lines.append(f"const Index i{axis} = next(n{axis});")
            lines += [f"p{at} += i{axis} * s{x.like}_{axis};" for at, x in enumerate(self.form.operands)]
        return lines

    def _start_totals(self) -> list[str]:
        return [f"Real t{at} = neutral({kind});" for at, kind in enumerate(self.kinds)]

    def _step_x(self, operand: int) -> str:
        like, step, _ = self.form.operands[operand]
        return f"s{like}_x" if step is None else str(step)

    def _boundary(self, node: int, axis: int) -> str:
        """A field that is read only under the results needs none."""
        low, high = self.formula.boxes[node]
        return self.form.boundaries[axis] if low[axis] or high[axis] else "valid"

    def _index(self, lines: list[str], at: str, size: str, boundary: str, vector: int = 1) -> tuple[str, str]:
        """Where a position is read, and whether it is."""
        if boundary == "valid":
            return self.let(lines, f"within<{vector}>({at}, {size})"), "true"
        name = boundary.upper()
        exists = self.let(lines, f"inside<ZERO>({at}, {size})") if boundary == "zero" else "true"
        return self.let(lines, f"wrapped<{name}>({at}, {size})"), exists

    def _start_rings(self) -> None:
        tile, requests = self.tile, []
        for node, ring in tile.rings.items():
            field = int(self.formula.nodes[node].value)
            like, _, vector = self.form.operands[field]
            along_z, along_y, along_x = (self._boundary(node, axis).upper() for axis in range(3))
            starts = tile.shape[1], self.plan.margins[1][0] * self.plan.patch[2]
            move = 1 if along_x.lower() in FOLDED else math.gcd(vector, *starts)
            self.before.append(
                f"Ring<{ring.depth}, {ring.rows}, {ring.pitch}, {move}, {along_y}, {along_x}> "
                f"ring{node}({ring.start}, top + {ring.top}, left + {ring.left}, "
                f"ny, nx, s{like}_y, {self._step_x(field)});"
            )
            lead, lowest = self.plan.read_boxes[node][1][0], self.formula.boxes[node][0][0]
            requests += [
                f"if (step >= {lowest - lead} && step < count) {{",
                f"const Index at = wrapped<{along_z}>(z + step + {self.origin[0] + lead}, nz);",
                f"const bool exists = inside<{along_z}>(at, nz);",
                f"ring{node}.request(ahead, p{field} + (exists ? at * s{like}_z : 0), exists);\n}}",
            ]
        if tile.stages:
            self.before += [
                "const auto request = [&](int step, int ahead) {",
                *requests,
                "commit_copies();\n};",
            ]
            for at in range(tile.stages - 1):
                self.before += [*self._land(at - 1) * bool(at), f"request({at - self.plan.warm_up}, {at});"]
            self.body += [
                *self._land(tile.stages - 2),
                f"await_copies<{tile.stages - 2}>();",
                "__syncthreads();",
            ]
            self.body.append(f"request(step + {tile.stages - 1}, {tile.stages - 1});")
        elif self._slots and not tile.shuffles:
            self.body.append("__syncthreads();")

    def _land(self, ahead: int) -> list[str]:
        return [f"ring{node}.land({ahead});" for node in self.tile.rings]

    def _plan_reads(self, node: int) -> None:
        """Reads from device memory are made at once, and those from shared memory when they are needed."""
        field, width = int(self.formula.nodes[node].value), self.plan.patch[2]
        ring, boundary = self.tile.rings.get(node), self._boundary(node, 2)
        vector = math.gcd(
            16 // ITEMSIZE[self.tile.dtype] if ring else self.form.operands[field].vector, width
        )
        groups: dict[tuple[int, int, int, int], list[int]] = {}
        for z, y, x in sorted(self.plan.reads[node]):
            own = self.form.whole and 0 <= x < width and not self._slots
            size = vector if ring or own or boundary not in FOLDED else 1
            groups.setdefault((z, y, (x + self.origin[2]) // size * size, size), []).append(
                x + self.origin[2]
            )
        for (z, y, start, size), xs in groups.items():
            count = 1 << ((xs[0] - start) ^ (xs[-1] - start)).bit_length()
            first = xs[0] // count * count
            if ring:
                mine = self.let(self.before, f"ty * {self.plan.patch[1] * ring.pitch} + tx * {width}")
                plane = self.let(
                    self.body, f"ring{node}.plane({z - self.plan.read_boxes[node][1][0]}) + {mine}"
                )
                place = (y + self.origin[1] - ring.top) * ring.pitch + first - ring.left
                part = f"*(const Pack<T, {count}>*)({plane} + {place})"
            else:
                along = "valid" if boundary in FOLDED and size > 1 else boundary
                column = self._index(self.before, f"x + {start}", "nx", along, size)
                self.let(self.body, part := self._fetch(node, z, y, column, first - start, count))
            self._parts |= {(node, (z, y, x - self.origin[2])): (part, x - first) for x in xs}

    def _fetch(self, node: int, z: int, y: int, column: tuple[str, str], skipped: int, count: int) -> str:
        field, (low, high) = int(self.formula.nodes[node].value), self.formula.boxes[node]
        like, step = self.form.operands[field].like, f"step + {z}"
        if self.tile.marches:  # planes that the block does not need are not fetched
            step = f"most(least({step}, count + {high[0] - 1}), {low[0]})"
        plane = self._index(self.body, f"z + {self.origin[0]} + {step}", "nz", self._boundary(node, 0))
        row = self._index(self.before, f"y + {y + self.origin[1]}", "ny", self._boundary(node, 1))
        line = self.let(self.body, f"{plane[0]} * s{like}_z + {row[0]} * s{like}_y")
        address = f"p{field} + ({line} + {column[0]} * {self._step_x(field)}) + {skipped}"
        return f"fetch<{count}>({address}, {plane[1]} && {row[1]} && {column[1]})"

    def value(self, wanted: Value) -> str:
        for value in self.plan.missing(wanted, self.names):
            lines = self.before if self.formula.nodes[value[0]].uniform else self.body
            self.names[value] = self.let(lines, self._expression(value), "Real")
        return self.names[wanted]

    def _expression(self, value: Value) -> str:
        (index, at), tile = value, self.tile
        node, args = self.formula.nodes[index], [self.names[need] for need in self.plan.needs(value)]
        if at in self.plan.borrowed[index]:
            apart = at[1] // self.plan.patch[1] * tile.lanes + at[2] // self.plan.patch[2]
            if tile.shuffles:
                return f"__shfl_{'down' if apart > 0 else 'up'}_sync(ALL_LANES, {args[0]}, {abs(apart)})"
            lender = self.let(self.before, f"most(least(int(threadIdx.x) + {apart}, THREADS - 1), 0)")
            return f"lent[{self._slots[index, self.plan.home(at)] * tile.threads} + {lender}]"
        if node.op == "field":
            part, place = self._parts[value]
            return f"widen({self.let(self.body, part)}.at[{place}])"
        if node.op == "inside":
            places = zip(("z + step", "y", "x"), at, ("nz", "ny", "nx"), self.form.boundaries, strict=True)
            return " && ".join(
                [f"inside<ZERO>({a} + {d}, {n})" for a, d, n, b in places if b == "zero"] or "1"
            )
        if node.op == "number" and self.form.live:
            return f"widen(numbers.at[{self.form.live[1][int(node.value)]}])"
        if not node.args:
            special = {"inf": "neutral(MIN)", "-inf": "neutral(MAX)", "nan": "__uint_as_float(0x7fc00000)"}
            leaves = {"number": f"numbers.at[{node.value}]", "point": f"widen(*p{node.value})"}
            return leaves.get(node.op) or special.get(str(node.value), str(node.value))
        suffix = "" if tile.dtype == "float64" else "f"
        if node.op in LIBRARY:
            return f"{LIBRARY[node.op]}{suffix}({', '.join(args)})"
        return _EXPRESSIONS[node.op].format(*args, f=suffix)

    def _lend(self) -> None:
        """Puts what others borrow into shared memory, in as few rounds as their dependencies allow."""
        if not self._slots:
            return
        self.before.append(f"Real* const lent = (Real*)(dynamic_shared + {self.tile.ring_bytes});")
        rounds: dict[Value, int] = {}
        for node in range(len(self.formula.nodes)):
            for places, wait in ((self.plan.carried, 0), (self.plan.computed, 0), (self.plan.borrowed, 1)):
                for at in places[node]:
                    rounds[node, at] = wait + max(
                        (rounds[need] for need in self.plan.needs((node, at))), default=0
                    )
        for turn in sorted({rounds[value] for value in self._slots}):
            for value, slot in self._slots.items():
                if rounds[value] == turn:
                    name = self.value(value)
                    self.body.append(f"lent[{slot * self.tile.threads} + threadIdx.x] = {name};")
            self.body.append("__syncthreads();")

    def _wanted(self, z: int, y: int, x: int) -> str:
        here = self.let(self.before, f"gives && y + {y} < my && x + {0 if self.form.whole else x} < mx")
        return self.let(self.body, f"{here} && unsigned(step + {z}) < unsigned(count)")

    def _counted(self, z: int, y: int, x: int) -> str:
        places = zip((f"z + step + {z}", f"y + {y}", f"x + {x}"), "zyx", self.form.strips, strict=True)
        clear = [f"{at} >= {width} && {at} < m{axis} - {width}" for at, axis, width in places if width]
        return " && ".join([self._wanted(z, y, x), *clear])

    def _values(self, ref: Ref, places: Iterable[Offset]) -> list[str]:
        return [self.value(self.plan.at(ref, at)) for at in places]

    def _store(self, operand: int, ref: Ref, z: int, y: int) -> None:
        tile, width, (like, step, vector) = self.tile, self.plan.patch[2], self.form.operands[operand]
        size, along = math.gcd(vector, width), self._step_x(operand)
        row = f"p{operand} + ((z + step + {z}) * s{like}_z + (y + {y}) * s{like}_y + x * {along})"

        def packed(first: int, count: int) -> str:
            return f"packed({', '.join(self._values(ref, [(z, y, first + e) for e in range(count)]))})"

        if tile.trades and step == 1 and size < width:
            whole = math.gcd(16 // ITEMSIZE[tile.dtype], width)
            parts = ", ".join([packed(x, whole) for x in range(0, width, whole)])
            wanted = f"gives && y + {y} < my && unsigned(step + {z}) < unsigned(count)"
            arguments = f"{row}, {wanted}, mx - x, {tile.trade_start}, {parts}"
            self.body.append(f"store_traded<{min(tile.lanes, 32)}, {size}>({arguments});")
            return
        for x in range(0, width, size):
            self.body.append(f"store({row} + {x} * {along}, {self._wanted(z, y, x)}, {packed(x, size)});")

    def _finish_points(self) -> None:
        planes, rows, width = self.plan.patch
        for z, y, _ in points((planes, rows, 1)):
            for operand, ref in enumerate(self.formula.stored, self.fields):
                self._store(operand, ref, z, y)
            for row, kind in enumerate(self.kinds):
                terms = self._values(self.formula.totals[row].ref, [(z, y, x) for x in range(width)])
                for x, name in enumerate(terms):
                    wanted = self._counted(z, y, x)
                    self.body.append(
                        f"t{row} = combined({kind}, t{row}, {wanted} ? {name} : neutral({kind}));"
                    )

    def _publish(self) -> list[str]:
        rows = self.kinds
        lines = [f"__shared__ Real by_warp[{len(rows)}][THREADS / 32];"] if rows else []
        for at, kind in enumerate(rows):
            lines.append(f"t{at} = block_total({kind}, t{at}, by_warp[{at}]);")
            lines.append(f"if (threadIdx.x == 0) partial[Long({at}) * gridDim.x + blockIdx.x] = t{at};")
        return lines
