"""Dtype names and sizes, usable without torch."""

ITEMSIZE = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "complex64": 8,
    "complex128": 16,
}
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
COMPLEX = ("complex64", "complex128")
REALS = tuple(name for name in ITEMSIZE if name not in COMPLEX)
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
EPSILON |= {"complex64": EPSILON["float32"], "complex128": EPSILON["float64"]}

_ALIASES = {
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    "u8": "uint8",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    **dict.fromkeys(("i64", "long"), "int64"),
}


def dtype_name(dtype: object) -> str:
    """`fp32`, `Float32` and `torch.float32` (the text or the object) all give `float32`."""
    name = str(dtype).strip().lower().rpartition(".")[2]
    return _ALIASES.get(name, name)


def working_dtype(*dtypes: str | None) -> str:
    """The dtype that sums and products of these are carried in; for complex numbers, that of each part."""
    if "float64" in dtypes or "complex128" in dtypes:
        return "float64"
    return "float32" if EPSILON.keys() & dtypes else "int64"
