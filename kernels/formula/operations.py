"""The operations of a graph. A comparison gives 0 or 1 in the dtype of the fields."""

# Those that C's library has, by torch's names.
LIBRARY = {
    **{
        name: name
        for name in (
            "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin",
            "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
            "erf", "erfc", "floor", "ceil", "trunc", "pow", "atan2", "hypot", "copysign", "fmod",
        )
    },
    "abs": "fabs",
    "round": "rint",
}  # fmt: skip
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
BINARY = ("pow", "atan2", "hypot", "copysign", "fmod", "minimum", "maximum", *ARITHMETIC, *COMPARISONS)
UNARY = ("neg", "sigmoid", *[name for name in LIBRARY if name not in BINARY])
