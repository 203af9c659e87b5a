"""The types of a kernel's parameters, as the compiler reports them through `types.cuh`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from importlib.resources import files
from typing import NamedTuple

FILE = "warptune_types.cuh"
MOST_FIELDS = 32


class Kind(IntEnum):
    """As `types.cuh` numbers them. RAW is int4 or uint4, in which code moves 16 bytes of anything."""

    OPAQUE, BOOL, CHAR, SIGNED, UNSIGNED, FLOAT, BFLOAT, E4M3, E5M2, POINTER, ARRAY, STRUCT, RAW = range(13)


class Type(NamedTuple):
    """`parts` are a pointer's target, an array's item, or a struct's fields, which lie at `offsets`."""

    kind: Kind
    size: int
    parts: tuple["Type", ...] = ()
    offsets: tuple[int, ...] = ()

    def __str__(self) -> str:
        if self.kind == Kind.POINTER:
            return f"{self.parts[0]}*"
        if self.kind in (Kind.ARRAY, Kind.RAW):
            return f"[{self.size // self.parts[0].size} of {self.parts[0]}]"
        if self.kind == Kind.STRUCT:
            return f"struct {{{', '.join(map(str, self.parts))}}}"
        if self.kind == Kind.CHAR:
            return "char"
        if self.dtype is not None:
            return self.dtype
        return f"type of {self.size} bytes" if self.size else "void"

    @property
    def dtype(self) -> str | None:
        """torch's name for it."""
        return _DTYPES.get((self.kind, self.size))

    def members(self) -> list[tuple[int, "Type"]]:
        """An array's items or a struct's fields, each after its offset."""
        if self.kind == Kind.STRUCT:
            return list(zip(self.offsets, self.parts, strict=True))
        return [(offset, self.parts[0]) for offset in range(0, self.size, self.parts[0].size)]


_DTYPES = {
    (Kind.BOOL, 1): "bool",
    (Kind.CHAR, 1): "int8",
    **{(Kind.SIGNED, size): f"int{8 * size}" for size in (1, 2, 4, 8)},
    **{(Kind.UNSIGNED, size): f"uint{8 * size}" for size in (1, 2, 4, 8)},
    **{(Kind.FLOAT, size): f"float{8 * size}" for size in (2, 4, 8)},
    (Kind.BFLOAT, 2): "bfloat16",
    (Kind.E4M3, 1): "float8_e4m3fn",
    (Kind.E5M2, 1): "float8_e5m2",
}
# torch computes little on wide unsigned integers, and code without headers holds narrow floats as their bits.
_STAND_INS = {
    (Kind.CHAR, 1): ["uint8", "bool"],
    (Kind.UNSIGNED, 1): ["bool", "float8_e4m3fn", "float8_e5m2"],
    (Kind.UNSIGNED, 2): ["int16", "float16", "bfloat16"],
    (Kind.UNSIGNED, 4): ["int32"],
    (Kind.UNSIGNED, 8): ["int64"],
}
ADDRESS = Type(Kind.POINTER, 8, (Type(Kind.OPAQUE, 0),))


def dtypes_for(target: Type) -> tuple[str, ...]:
    """Those of the tensors that a pointer to `target` takes. None are listed if it takes any."""
    scalar, *others = set(_scalars(target))
    if others or scalar.dtype is None:
        return ()
    grouped = scalar.kind == Kind.FLOAT and target.size % (2 * scalar.size) == 0
    pairs = [f"complex{16 * scalar.size}"] if grouped else []
    return (scalar.dtype, *_STAND_INS.get((scalar.kind, scalar.size), ()), *pairs)


def _scalars(whole: Type) -> Iterator[Type]:
    if whole.kind in (Kind.ARRAY, Kind.STRUCT):
        for part in whole.parts:
            yield from _scalars(part)
    else:
        yield whole


@functools.cache
def probe(open_structs: bool) -> str:
    """The code to put after a source. Without `open_structs` it tells only the size of a struct."""
    forms = ("{{}}", "f{}_", "decltype(f{}_)", "WARPTUNE_OFFSET(f{}_)")
    counts = ""
    for count in range(1, MOST_FIELDS + 1):
        lists = [f"({','.join(map(form.format, range(count)))})" for form in forms]
        counts += f"WARPTUNE_FIELDS({count}, {', '.join(lists)}) "
    return (
        f"\n\n#define WARPTUNE_EACH_COUNT {counts}\n#define WARPTUNE_MOST_FIELDS {MOST_FIELDS}\n"
        f'#define WARPTUNE_OPEN_STRUCTS {int(open_structs)}\n#line 1 "{FILE}"\n'
        + (files(__package__) / "types.cuh").read_text("utf-8")
    )


def list_of(kernel: str, constants: Sequence[str] = ()) -> str:
    """The C++ type whose template arguments `read` takes."""
    addresses = [f"&{kernel}", *[f"warptune_::writable_(&{name})" for name in constants]]
    return f"decltype(warptune_::types_({', '.join(addresses)}))"


def read(numbers: Iterable[int]) -> tuple[Type, ...]:
    rest = iter(numbers)

    def one(code: int) -> Type:
        kind, size = Kind(code), next(rest)
        if kind == Kind.STRUCT:
            offsets, parts = zip(*[(next(rest), one(next(rest))) for _ in range(next(rest))], strict=True)
            return Type(kind, size, parts, offsets)
        return Type(kind, size, (one(next(rest)),) if kind in (Kind.POINTER, Kind.ARRAY, Kind.RAW) else ())

    return tuple(map(one, rest))
