"""Reads a name such as `E=8,N=3584,device_name=NVIDIA_H100_80GB_HBM3,dtype=fp8_w8a8.json`, however saved."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.fields import unique_pairs

DEVICE = "device_name"
_NAMED = re.compile(r"(?:^|,)\s*([A-Za-z]\w*)\s*=\s*(\[[^\]]*\][^,]*|[^,]*)", re.ASCII)
_COPY_OF = re.compile(r"^(copy( \(\d+\))? of )+", re.IGNORECASE)
# An extension, or a browser's or file manager's mark for a copy.
_ENDING = re.compile(
    r"(\.json.*|\.(gz|txt)|\s*\((\d+|(\w+ )?copy( \d+)?)\)|[ _-]+copy([ _-]?\d+)?|\s+)$", re.IGNORECASE
)
# What may be another mark, or may belong to the value before it.
_DOUBTFUL = re.compile(
    r"(\s-\s.*|\s*\((?!(r|tm)\)).*|(?<=\]).+|\.[a-z]+|[ _-](\d\d?|v\d|old|new|bak|backup|orig|final))$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FileName:
    """`doubt` has the last field and its ending, if that may be no part of its value."""

    fields: dict[str, str]
    device: str
    doubt: tuple[str, str] | None

    def check(self, given: Iterable[str]) -> None:
        """A field that the command gives leaves no doubt."""
        if self.doubt and self.doubt[0].lower() not in map(str.lower, given):
            field, ending = self.doubt
            raise InputError(
                f"{quoted(ending)} in its name may be no part of {field}; "
                f"rename the file, or give {'--device' if field == DEVICE else f'{field}=VALUE'}."
            )


def read(name: str) -> FileName:
    while (decoded := (unquote_plus if "%3d" in name.lower() else unquote)(name)) != name:
        name = decoded
    stem = _bare(_COPY_OF.sub("", name))
    # SGLang's mark for a layer's second product.
    down, stem = stem.lower().endswith("_down"), _bare(re.sub(r"(?i)_down$", "", stem))
    pairs = _NAMED.findall(stem)
    if len(pairs) != stem.count("="):
        raise InputError("its name is not KEY=VALUE with commas between, as in E=8,N=3584.json; rename it")
    fields = unique_pairs((field, value.strip()) for field, value in pairs)
    doubt = next(((x, ending) for x in list(fields)[-1:] if (ending := _doubtful(x, fields[x]))), None)
    device = fields.pop(DEVICE, "").replace("_", " ")
    fields = {field: re.sub(r"[\[\] ]", "", value).replace(",", "x") for field, value in fields.items()}
    return FileName(fields | ({"down": "True"} if down else {}), device, doubt)


def _bare(name: str) -> str:
    while ending := _ENDING.search(name):
        name = name[: ending.start()]
    return name


def _doubtful(field: str, value: str) -> str | None:
    """Only a list, and a device's name that has no underscores in their place, has spaces of its own."""
    has_spaces = value.startswith("[") or (field == DEVICE and "_" not in value)
    found = _DOUBTFUL.search(value) or (None if has_spaces else re.search(r"\s.*", value))
    return found[0] if found and not re.fullmatch(r"\[[^\]]*\]", value) else None
