"""Fills the tables of `standalone.py` and `standalone.hpp`. Whatever came from a user becomes a literal or a
plain name."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from warptune.kernels.core.fields import Field, format_value
from warptune.service.exchange.winner_tables import KernelTables, Table

# C++'s keywords, the best-known macros, and our own names. Other macros are left to `_declared`.
_TAKEN = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char\d+_t|class|compl
    |concept|const|consteval|constexpr|constinit|const_cast|continue|co_await|co_return|co_yield|decltype
    |default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|for|friend|goto|if
    |inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|operator|or|or_eq|private|protected
    |public|register|reinterpret_cast|requires|return|short|signed|sizeof|static|static_assert|static_cast
    |struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|union|unsigned
    |using|virtual|void|volatile|wchar_t|while|xor|xor_eq
    |linux|unix|errno|stdin|stdout|stderr|NULL|EOF|NAN|INFINITY|BUFSIZ|M_E|M_PI
    |std|detail|tuned|Match|Problem|Config|variant|match""",
    re.VERBOSE,
)
_TYPES = {"int": "std::int64_t", "ints": "std::vector<std::int64_t>", "bool": "bool"}


class _Names(NamedTuple):
    plain: str
    beside_macro: str


def python_module(kernels: Mapping[str, KernelTables]) -> str:
    lines = []
    for label, kernel in kernels.items():
        lines.append(f"    {label!r}: {{")
        for model, tables in kernel.tables.items():
            lines += [f"        {model!r}: [", *(x for table in tables for x in _python(table)), "        ],"]
        lines.append("    },")
    head, _, tail = files(__package__).joinpath("standalone.py").read_text().partition("] = {}\n")
    return "\n".join([head + "] = {", *lines, "}", tail])


def _python(table: Table) -> Iterator[str]:
    yield " " * 12 + "{"
    for name, value in vars(table).items():
        if name in ("configs", "rows"):
            yield " " * 16 + f"{name!r}: ["
            yield from (" " * 20 + f"{tuple(item)!r}," for item in value)
            yield " " * 16 + "],"
        else:
            yield " " * 16 + f"{name!r}: {value!r},"
    yield " " * 12 + "},"


def cpp_header(kernels: Mapping[str, KernelTables]) -> str:
    parts = (_namespace(names, kernels[label]) for label, names in _identifiers(kernels).items())
    return "\n".join([files(__package__).joinpath("standalone.hpp").read_text(), *parts])


def _namespace(names: _Names, kernel: KernelTables) -> str:
    fields, members = list(kernel.fields.values()), _identifiers(kernel.fields)
    bound = {field.name: f"field_{number}" for number, field in enumerate(fields)}
    sizes, others = ([x for x in fields if (x.role == "size") == wanted] for wanted in (True, False))
    tables = [(model, table) for model, own in kernel.tables.items() for table in own]
    configs = {repr(option[:2]): option for _, table in tables for option in table.configs}
    numbers = {key: number for number, key in enumerate(configs)}
    knobs = _identifiers(knob for option in configs.values() for knob in option.knobs)
    types = {knob: _knob_type([option.knobs.get(knob) for option in configs.values()]) for knob in knobs}

    def config(variant: str, values: Mapping[str, Any]) -> str:
        literals = (_knob(values.get(knob), types[knob]) for knob in knobs)
        return "{" + ", ".join([_literal(variant), "Match::exact", *literals]) + "}"

    def table(model: str, item: Table) -> str:
        ranks = [sum(size.partition(".")[0] == field.name for size in item.sizes) for field in sizes]
        fixed = [format_value(item.fixed[x.name]) if x.name in item.fixed else None for x in others]
        head: list[Any] = [model, fixed, [x.name in item.needs for x in others], ranks]
        head += [[(*ends, 1) for ends in item.bounds or ()], item.divisors, item.vector]
        options = [_literal([numbers[repr(x[:2])], x.legal or [], x.failed]) for x in item.configs]
        rows = [", ".join(map(str, (*at, number))) for at, number in item.rows]
        lists = ("{" + ",\n          ".join(own) + "}" for own in (options, rows))
        return "{" + ",\n         ".join([", ".join(map(_literal, head)), *lists]) + "}"

    def call(function: str, own: Sequence[Field]) -> str:
        return "{" + ", ".join(f"detail::{function}({bound[x.name]})" for x in own) + "}"

    only = f" = {_literal(next(iter(kernel.tables)))}" if len(kernel.tables) == 1 else ""
    lines = [
        _declared("namespace tuned::", names, " {"),
        "\nstruct Problem {",
        *(_member(field, members[field.name]) for field in fields),
        "};\n\nstruct Config {\n    std::string_view variant;\n    Match match;",
        *(_declared(f"    {types[knob]} ", member, ";") for knob, member in knobs.items()),
        f"}};\n\ninline std::optional<Config> best(const Problem& problem, std::string_view device{only}) {{",
        "    static const Config configs[] = {",
        *(f"        {config(option.variant, option.knobs)}," for option in configs.values()),
        "    };\n    static const std::vector<detail::Table> tables = {",
        *(f"        {table(model, item)}," for model, item in tables),
        "    };",
        f"    const auto& [{', '.join(bound.values())}] = problem;" if fields else "    (void)problem;",
        "    const auto found = detail::find(tables, device,",
        f"        {call('text', others)},\n        {call('shape', sizes)});",
        "    if (!found) return std::nullopt;",
        "    Config config = configs[found->first];\n    config.match = found->second;\n    return config;",
        f"}}\n\n}}  // namespace tuned::{names.plain}\n",
    ]
    return "\n".join(lines)


def _declared(before: str, names: _Names, after: str) -> str:
    """Which names are macros differs by platform, so only the compiler can tell."""
    taken, free = before + names.beside_macro + after, before + names.plain + after
    return f"#ifdef {names.plain}\n{taken}\n#else\n{free}\n#endif"


def _member(field: Field, names: _Names) -> str:
    """A size starts as its default. Any other field is left out until it is set."""
    kind, is_size = _TYPES.get(field.type, "std::string"), field.role == "size"
    kind = kind if is_size and field.type == "ints" else f"std::optional<{kind}>"
    start = _literal(field.default) if is_size and field.default else "{}"
    return _declared(f"    {kind} ", names, f" = {start};")


def _knob_type(values: Sequence[Any]) -> str:
    """Text holds any mixture. A knob that some configs lack is optional."""
    given = [value for value in values if value is not None]
    if all(type(x) is bool for x in given):
        kind = "bool"
    elif all(type(x) is int and abs(x) < 2**63 for x in given):
        kind = "std::int64_t"
    elif all((type(x) is float and math.isfinite(x)) or (type(x) is int and abs(x) < 2**53) for x in given):
        kind = "double"
    else:
        kind = "std::string_view"
    return kind if len(given) == len(values) else f"std::optional<{kind}>"


def _knob(value: Any, kind: str) -> str:
    return _literal(format_value(value) if value is not None and "string" in kind else value)


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(_literal, value)) + "}"
    if isinstance(value, str):
        plain = (chr(x) if 32 <= x < 127 and chr(x) not in '"\\?' else f"\\{x:03o}" for x in value.encode())
        return '"' + "".join(plain) + '"'
    return "std::nullopt" if value is None else format_value(value)


def _identifiers(names: Iterable[str]) -> dict[str, _Names]:
    """Distinct ones for each name."""
    used: set[str] = set()

    def unused(word: str) -> str:
        while _TAKEN.fullmatch(word) or word in used:
            word += "_"
        used.add(word)
        return word

    plain = {
        name: unused(re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", name, flags=re.ASCII)))
        for name in dict.fromkeys(names)
    }
    return {name: _Names(word, unused(word)) for name, word in plain.items()}
