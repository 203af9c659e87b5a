"""Arguments and variables with {names} in them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

OUTPUT, SCRATCH = "output", "scratch"

_BRACES = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")


def names_in(*texts: str) -> list[str]:
    """A brace without its partner counts as the name ""."""
    found = (match for text in texts for match in _BRACES.finditer(text))
    return list(dict.fromkeys(match[1] or "" for match in found if match[0] not in ("{{", "}}")))


def filled(text: str, values: Mapping[str, Any]) -> str:
    """Booleans are 1 and 0, since C's preprocessor takes `true` for 0."""

    def value_of(match: re.Match[str]) -> str:
        value = match[0][0] if match[1] is None else values[match[1]]
        return str(int(value) if isinstance(value, bool) else value)

    return _BRACES.sub(value_of, text)


def arguments(command: Iterable[str], values: Mapping[str, Any]) -> list[str]:
    """One that a value leaves empty is dropped, so that a knob can leave a flag out."""
    return [argument for word in command if (argument := filled(word, values)) or not word]
