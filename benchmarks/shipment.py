"""The problems whose winners ship, and the two files that hold a device's winners, trials and models."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from benchmarks import survey
from warptune.bench.cases import CASES, BenchCase
from warptune.bench.training import BACKWARD
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.service import shipped
from warptune.service.descriptions import describe
from warptune.service.lookup import learning
from warptune.service.lookup.answers import config_of
from warptune.service.lookup.catalog import problem_type_of
from warptune.service.lookup.model import MODEL, Model, read_models
from warptune.service.records import Result
from warptune.tuner.records import Device

# Odd sizes spread over the ways a tensor can fold, for untuned shapes to borrow from.
SPREAD = [
    "shape=3000017",
    *[
        f"shape={shape} dim=1"
        for shape in ("1000003x13", "100003x211", "7001x2411", "211x100003", "5x3000017")
    ],
    *[
        f"shape={shape} dim=0"
        for shape in ("13x1000003", "211x100003", "4099x4099", "100003x211", "1000003x13")
    ],
    *[f"shape={shape} dim=1" for shape in ("257x251x263", "20011x29x31", "31x20011x29", "29x31x20011")],
]
# Aligned columns and far larger tensors want other configs than those.
LARGE = [
    "shape=200x400000 dim=0",
    "shape=20000x4000 dim=0",
    "shape=3001x40009 dim=0",
    "shape=400000x200 dim=1",
]
# Stencils of other ranks, alignments, sizes and dtypes than the benchmark's.
STENCILS = [
    ("stencil", "shape=8192x8192 footprint=3x3"),
    ("stencil", "shape=128x128x128 footprint=3x3x3"),
    ("stencil", "shape=256x256x256 footprint=3x3x3 dtype=float64"),
    ("stencil", "shape=301x301x301 footprint=3x3x3"),
    ("stencil_dots", "shape=8192x8192 footprint=3x3"),
    ("stencil_dots", "shape=256x256x256 footprint=3x3x3 dtype=float64"),
]
TRIALS = {"stencil": 64, "stencil_dots": 40, "window_sum": 64, "galerkin_matvec": 22}
# Each with its budget of trials.
PROBLEMS = [
    *[
        (case, TRIALS.get(case.kernel, 32))
        for case in CASES
        if "-size-" not in case.id or case.id.endswith(("-22", "-24"))
    ],
    *[(BenchCase("", kernel, problem), 24) for kernel in ("scan", "reduce") for problem in SPREAD],
    *[(BenchCase("", kernel, problem), 48) for kernel in ("scan", "reduce") for problem in LARGE],
    *[(BenchCase("", kernel, problem), 32) for kernel, problem in STENCILS],
    # The forward halves of the cases that train.
    *[(BenchCase("", "linear_recurrence", case.problem), 32) for case in CASES if case.kernel == BACKWARD],
]


class Files:
    """One device's two files. An edit to a variant drops the generated problems that it takes."""

    def __init__(self, file: Path, device: Device, commit: str, used: dict[str, str]) -> None:
        self._file, self._head = file, shipped.Shipment(device, commit, used, [])
        earlier = shipped.read(file) if file.exists() else self._head
        self.listed: dict[Hashable, list[Result]] = {key_of(case): [] for case, _ in PROBLEMS}
        self.generated: dict[Hashable, Result] = {}
        for winner in earlier.winners:
            code = registry.find(winner.kernel)
            place = code and problem_type_of(describe(code)).stored_place(winner.problem)
            if not (code and place and winner.variant in registry.variants(code)):
                continue
            if (key := survey.key_of(code.name, place.values)) in self.listed:
                self.listed[key].append(winner)
            elif _met_all(winner, device):
                self.generated[key] = winner
        kernels = {winner.kernel for winner in self.generated.values()}
        trials = [trial for name in sorted(kernels) for trial in earlier.fitted_to(name)]
        self.trials = [x for x in trials if survey.key_of(x.kernel, x.problem) in self.generated]
        stale = set(map(id, shipped.stale(self.trials)))
        self.trials = [x for x in self.trials if id(x) not in stale]
        self.models: dict[str, Model] = {}
        for name in kernels:
            description = describe(registry.get(name))
            found = read_models(filter(None, [earlier.model(name)]), problem_type_of(description))
            # One that predates a variant would still serve, but a fit can now learn of that variant.
            sources = description.sources_by_backend.get(device.backend, {})
            self.models |= {x.kernel: x for x in found if x.holds_for(description) and x.sources == sources}

    def fit(self) -> Iterator[Model]:
        """Those that have gained problems."""
        for name in sorted({trial.kernel for trial in self.trials}):
            count = sum(winner.kernel == name for winner in self.generated.values())
            if name not in self.models or self.models[name].problems != count:
                trials = [replace(x, origin="shipped") for x in self.trials if x.kernel == name]
                self.models[name] = learning.fitted(
                    describe(registry.get(name)), self._head.device, trials, count
                )
                yield self.models[name]

    def save(self) -> int:
        """Gives their bytes. The trials go first, since a problem counts as done once it has its winner."""
        archive, draft = self._file.with_suffix(".zip"), self._file.with_suffix(".tmp")
        members = {shipped.MODEL_FILE.format(name): MODEL.dump_json(x) for name, x in self.models.items()}
        for name in {trial.kernel for trial in self.trials}:
            own = [replace(x, samples_us=(), rivals=(), winner=None) for x in self.trials if x.kernel == name]
            members[shipped.TRIALS_FILE.format(name)] = shipped.TRIALS.dump_json(own, exclude_defaults=True)
        if members:
            with ZipFile(draft, "w") as written:
                for name in sorted(members):
                    written.writestr(ZipInfo(name), members[name], ZIP_DEFLATED, 9)
            draft.replace(archive)
        else:
            archive.unlink(missing_ok=True)
        winners = [*(x for group in self.listed.values() for x in group), *self.generated.values()]
        if winners:
            draft.write_bytes(shipped.to_json(replace(self._head, winners=winners)))
            draft.replace(self._file)
        return sum(file.stat().st_size for file in (self._file, archive) if file.exists())


def _met_all(winner: Result, device: Device) -> bool:
    """It is current and legal, and raced today's code of each variant that takes its problem."""
    if shipped.stale([winner]):
        return False
    kernel = registry.get(winner.kernel)
    space = Space(kernel, kernel.parse(winner.problem), device.backend, arch=device.arch)
    unmet = [name for name, variant in space.variants.items() if variant.source not in winner.rivals]
    return space.allows(config_of(winner)) and not any(next(space.ranked(name), None) for name in unmet)


def key_of(case: BenchCase) -> Hashable:
    kernel = registry.get(case.kernel)
    return survey.key_of(kernel.name, kernel.values(kernel.parse(case.fields)))


def is_current(winners: list[Result]) -> bool:
    """The overall one may have gone with its variant."""
    return any(winner.winner == "overall" for winner in winners) and not shipped.stale(winners)
