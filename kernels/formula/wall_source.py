"""Writes the CUDA C++ that takes a pass's steps one at a time, in the strips along its walls."""

from warptune.kernels.formula.graph import HERE
from warptune.kernels.formula.schedule import Value
from warptune.kernels.formula.source import Form, Writer
from warptune.kernels.formula.walls import Walls
from warptune.kernels.tensors import Shape

_EACH_CELL = "for (int cell = threadIdx.x; cell < CELLS; cell += THREADS) {"


class WallWriter(Writer):
    """The form's schedule is for one point of one step. A table has each cell's twin, and its steps."""

    name, own_parameters = "formula_walls", ("const Blocks blocks",)

    def __init__(self, form: Form, walls: Walls) -> None:
        super().__init__(form)
        self.walls = walls

    def text(self) -> str:
        strip = [
            "const auto strip = [&](auto z, auto y, auto x) {",
            "constexpr int ROW = decltype(x)::CELLS, PLANE = ROW * decltype(y)::CELLS;",
            "constexpr int CELLS = PLANE * decltype(z)::CELLS;",
            "int* const table = (int*)dynamic_shared;",
            "T* const windows = (T*)(dynamic_shared + (CELLS + 1) / 2 * 8);",
            *self._place_outer(),
            *self._fill(),
            *self._steps(),
            "};",
        ]
        return "\n".join(
            [
                f"struct Blocks {{ unsigned at[{len(self.walls.tiles)}]; }};",
                *self._signature(),
                *self._start_counting(),
                *self._start_totals(),
                *self.before,
                *strip,
                *[line for at, one in enumerate(self.walls.tiles) for line in self._branch(at, *one)],
                "{}",
                *self._publish(),
                "}\n",
            ]
        )

    def _branch(self, at: int, wall: int, tile: Shape) -> list[str]:
        """`blocks` has the number at which each strip's blocks end."""
        lines = [f"if (rest < blocks.at[{at}]) {{", *[f"rest -= blocks.at[{at - 1}];"] * bool(at)]
        for axis, name in reversed(list(enumerate("zyx"))):
            (low, high), skip = self.walls.reach[axis], self.walls.widths[axis] * (axis < wall)
            given = f"{low}, {high}, {tile[axis]}, {int(axis == wall)}, {skip}, {self.origin[axis]}"
            boundary = self.walls.boundaries[axis].upper()
            lines.append(f"Span<{boundary}, {given}> {name}(n{name}, m{name}, rest);")
        return [*lines, "strip(z, y, x);", "} else"]

    def _address(self, operand: int, z: str, y: str, x: str) -> str:
        like = self.form.operands[operand].like
        return f"p{operand} + ({z} * s{like}_z + {y} * s{like}_y + {x} * {self._step_x(operand)})"

    def _fill(self) -> list[str]:
        lines = [
            "#pragma unroll 2",
            _EACH_CELL,
            "const Cell a = z.cell(cell / PLANE), b = y.cell(cell % PLANE / ROW), c = x.cell(cell % ROW);",
            "const int steps = least(a.steps, least(b.steps, c.steps));",
            "table[cell] = steps ? (a.twin * PLANE + b.twin * ROW + c.twin) << 8 | steps : 0;",
        ]
        for window, field in enumerate(self.walls.windows):
            address = self._address(field, "a.source", "b.source", "c.source")
            value = self.let(lines, f"fetch<1>({address}, a.exists && b.exists && c.exists)")
            lines.append(f"windows[{window} * CELLS + cell] = {value}.at[0];")
        return [*lines, "}"]

    def _steps(self) -> list[str]:
        """Only the tile's own cells take the last step."""
        windows, stored = self.walls.windows, self.formula.stored
        kept = [
            f"narrow(windows[({windows.index(field)} + 1 - step % 2) * CELLS + cell], {name});"
            for field, ref in zip(self.walls.fed, stored, strict=False)
            if field in windows
            for name in self._values(ref, [HERE])
        ]
        self.body += ["if (step < STEPS - 1) {", *kept, "continue;", "}"]
        place = "z.result(cell / PLANE)", "y.result(cell % PLANE / ROW)", "x.result(cell % ROW)"
        for operand, ref in enumerate(stored, self.fields):
            (name,) = self._values(ref, [HERE])
            self.body.append(f"narrow(*({self._address(operand, *place)}), {name});")
        for row, (kind, (_, ref)) in enumerate(zip(self.kinds, self.formula.totals, strict=True)):
            (name,) = self._values(ref, [HERE])
            self.body.append(f"t{row} = combined({kind}, t{row}, {name});")
        return [
            "#pragma unroll 1",
            "for (int step = 0; step < STEPS; ++step) {",
            "__syncthreads();",
            "#pragma unroll 1",
            _EACH_CELL,
            "if (step >= (table[cell] & 255)) continue;",
            "const T* const twin = windows + (table[cell] >> 8);",
            *self.body,
            "}\n}",
        ]

    def _expression(self, value: Value) -> str:
        node, (z, y, x) = self.formula.nodes[value[0]], value[1]
        if node.op != "field":
            return super()._expression(value)
        turn = " + step % 2" * (node.value in self.walls.fed)
        window = self.walls.windows.index(int(node.value))
        return f"widen(twin[({window}{turn}) * CELLS + {z} * PLANE + {y} * ROW + {x}])"
