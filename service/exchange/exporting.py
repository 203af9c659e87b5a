"""Writes results to a file in one of the formats."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from warptune.kernels.core.declarations import as_tuple
from warptune.kernels.core.errors import InputError, NotFoundError, listing, quoted
from warptune.kernels.core.space import Config
from warptune.service.exchange import archive as own
from warptune.service.exchange import configs, files, generating, kernel_tuner, spreadsheet, t4
from warptune.service.exchange.archive import Archive, label_of, subject_of
from warptune.service.exchange.importing import Choice
from warptune.service.exchange.recording import Entry, Labels, Recording
from warptune.service.exchange.selecting import select
from warptune.service.exchange.winner_tables import tables_of
from warptune.service.records import Result
from warptune.service.results import is_searched

FORMATS = ("warptune", "kernel-tuner", "t4", "csv", "triton", "sizes", "python", "cpp")
_BY_SUFFIX = {".csv": "csv", ".py": "triton", ".h": "cpp", ".hpp": "cpp", ".cuh": "cpp"}
_WITH_LOOKUP = {"python": generating.python_module, "cpp": generating.cpp_header}
_EXAMPLES = 4


@dataclass(frozen=True)
class Target:
    """A file to write, checked before anything is read. Without a `format`, its name decides."""

    path: Path
    format: str
    only_winners: bool
    key: str | None

    @classmethod
    def of(
        cls,
        path: Path,
        format: str | None = None,
        only_winners: bool = False,
        key: str | None = None,
        force: bool = False,
    ) -> "Target":
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        format = (format or _BY_SUFFIX.get(suffix, "warptune")).lower().replace("_", "-")
        if format not in FORMATS:
            raise InputError(f"There is no format {quoted(format)}; the formats are {listing(FORMATS)}.")
        if key is not None and format != "sizes":
            raise InputError("--key is only for --format sizes.")
        if not force and files.holds_data(path):
            raise InputError(f"{path} exists; give --force to replace it.")
        return cls(path, format, only_winners, key)


@dataclass(frozen=True)
class Exported:
    file: str
    format: str
    results: int


def export(everything: Archive, choice: Choice, target: Target) -> Exported:
    choice = replace(choice, problem=_with_absent(everything, choice))
    archive = select(everything, choice, target.only_winners, target.format in ("warptune", *_WITH_LOOKUP))
    count = len(archive.results)
    if target.format == "warptune":
        text = own.write(archive)
    elif target.format == "csv":
        text = spreadsheet.write(archive.results)
    elif target.format in _WITH_LOOKUP:
        count = len(winners := _winners(archive, choice))
        if not (tables := tables_of(archive, winners)):
            raise NotFoundError(
                "Every winner is stale, has failed since, or breaks a constraint; nothing was written."
            )
        text = _WITH_LOOKUP[target.format](tables)
    elif target.format in ("triton", "sizes"):
        count = len(winners := _served(archive, choice))
        if target.format == "triton":
            text = configs.triton_list(winners)
        else:
            _only_one("device", "--device", (winner.fingerprint.device for winner in winners))
            text = configs.by_size(archive.kernels[0], winners, target.key)
    else:
        count = len((recording := _recording(archive)).entries)
        text = (t4 if target.format == "t4" else kernel_tuner).write(recording)
    if target.format in ("warptune", "kernel-tuner", "t4") and len(text.encode()) > files.MAX_MIB * 2**20:
        raise InputError(
            f"These {count:,} results are over the {files.MAX_MIB} MiB that can be imported; "
            "export them in parts with --kernel or --device, or only the --winners."
        )
    files.write_text(target.path, text)
    return Exported(str(target.path), target.format, count)


def _with_absent(archive: Archive, choice: Choice) -> dict[str, Any]:
    """`dtype=None` chooses the problems that have no dtype, unless some have that very text."""
    kernel = (choice.kernel or "").partition("@")[0]

    def is_absent(name: str, text: str) -> bool:
        held = (result.problem.get(name) for result in archive.results if result.kernel == kernel)
        return text.lower() == "none" and None in (values := set(held)) and text not in values

    return {name: None if is_absent(name, text) else text for name, text in choice.problem.items()}


def _winners(archive: Archive, choice: Choice) -> list[Result]:
    """The overall ones, or those of the chosen variant. Of one problem's, the one to serve comes first."""
    if not (found := [x for x in archive.winners() if choice.variant or x.winner == "overall"]):
        raise NotFoundError(
            f"None of these {len(archive.results):,} trials is a winner; nothing was written."
        )
    return found


def _served(archive: Archive, choice: Choice) -> list[Result]:
    """The one winner of each problem and device."""
    _only_one("kernel", "--kernel", (kernel.name for kernel in archive.kernels))
    _only_one_module(archive)
    subjects = {subject_of(winner): winner for winner in reversed(_winners(archive, choice))}
    _only_one("variant", "--variant", (winner.variant for winner in subjects.values()))
    return [subjects[subject] for subject in sorted(subjects)]


def _recording(archive: Archive) -> Recording:
    subjects = zip(*map(subject_of, archive.results), strict=True)
    for what, flag, found in zip(
        ("kernel", "problem", "device"), ("--kernel", "KEY=VALUE", "--device"), subjects, strict=True
    ):
        _only_one(what, flag, found)
    _only_one_module(archive)
    if not (searched := list(filter(is_searched, archive.results))):
        raise NotFoundError("These configs were checked but never timed; nothing was written.")
    kernel, (device,), results = archive.kernels[0], archive.devices, _comparable(searched)
    # Kernel Tuner resumes from a cache only if its parameters are in the order that they were declared in.
    declared = {variant.name: list(variant.knobs) for variant in kernel.variants}
    variants = {
        name: [knob for knob in dict.fromkeys([*declared.get(name, []), *last.config]) if knob in last.config]
        for name, last in sorted({result.variant: result for result in results}.items())
    }
    entries = [
        Entry(Config.of(r.variant, r.config), r.status, r.reason, r.time_us, r.samples_us, r.measured_at)
        for r in results
        if r.config.keys() == set(variants[r.variant])
    ]
    problem = results[0].problem
    sizes = [problem.get(item.name) for item in kernel.fields if item.role == "size"]
    size = tuple(n for value in sizes if value is not None for n in as_tuple(value))
    return Recording(Labels(kernel.name, device.name, problem, variants), entries, size)


def _comparable(results: Sequence[Result]) -> list[Result]:
    """Each config's last trial, under the newest toolchain and its variant's newest source."""
    newest = replace(results[-1].fingerprint, source="")
    results = [result for result in results if replace(result.fingerprint, source="") == newest]
    prints = {result.variant: result.fingerprint for result in results}
    return list(
        {Config.of(r.variant, r.config): r for r in results if r.fingerprint == prints[r.variant]}.values()
    )


def _only_one_module(archive: Archive) -> None:
    """Results from before modules were told apart count for any."""
    labels = (label for label in map(label_of, archive.results) if "@" in label)
    _only_one("kernel", f"--kernel {archive.kernels[0].name}@MODULE, as it is imported", labels)


def _only_one(what: str, flag: str, found: Iterable[str]) -> None:
    if len(names := sorted(set(found))) > 1:
        some = "; ".join(names[:_EXAMPLES]) + "; ..." * (len(names) > _EXAMPLES)
        raise InputError(
            f"This format holds one {what}, and there are {len(names)} ({some}); choose with {flag}."
        )
