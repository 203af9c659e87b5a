"""Tables and progress bars. Names and reasons come from users, so nothing is read as markup."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from warptune.kernels.core import registry
from warptune.kernels.core.errors import listing
from warptune.kernels.core.fields import format_value, format_values
from warptune.kernels.core.ranges import RangedProblem

if TYPE_CHECKING:
    from warptune.service.records import Answer, KernelDescription, Pin, Result, Tuned, TunedRange
    from warptune.tuner.backends.occupancy import Occupancy
    from warptune.tuner.records import Device, Launch
    from warptune.tuner.search.replay import Replay

SHOWN_FAILURES = 8
WORST = 3


def show(value: Any, as_json: bool, render: Callable[[Any], None]) -> None:
    if as_json:
        from pydantic_core import to_json

        print(to_json(value, indent=2).decode())
    else:
        render(value)


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def table(headers: str, rows: Iterable[Iterable[object]]) -> None:
    table = Table(
        *[Column(header, overflow="fold") for header in headers.split("|")],
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*["" if cell is None else str(cell) for cell in row])
    _console().print(table)


def _time(time_us: float | None) -> str:
    return "" if time_us is None else f"{time_us:,.1f} us"


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.2f}"


def _fit(launch: "Launch") -> str:
    return f"{launch.occupancy:.0%} ({launch.limited_by.replace('_', ' ')})"


def kernels(known: "list[KernelDescription]") -> None:
    table(
        "kernel|what it does|variants",
        [(k.name, k.summary, listing(v.name for v in k.variants)) for k in known],
    )
    print("`warptune kernels NAME` shows a kernel's parameters and knobs.")


def kernel(description: "KernelDescription") -> None:
    print(f"{description.name}: {description.summary}")
    fields = [
        (
            f.name,
            "required" if f.required else None if f.default is None else format_value(f.default),
            f.help,
            " ".join(f.choices),
        )
        for f in description.fields
    ]
    table("parameter|default|meaning|choices", fields)
    variants = [
        (
            v.name,
            v.backend,
            v.summary,
            "\n".join(f"{k}: {listing(x)}" for k, x in v.knobs.items()),
            "\n".join(v.constraints),
        )
        for v in description.variants
    ]
    table("variant|backend|what it does|knobs|constraints", variants)


def devices(known: "list[Device]", attached: list[tuple[str, str]]) -> None:
    rows = [
        (
            device.id,
            " ".join(address for model, address in attached if model == device.id),
            device.arch or (device.backend if device.memory_bytes else None),
            device.processors if device.memory_bytes else None,  # a model known only by name has neither
            device.memory_bytes and f"{device.memory_bytes / 2**30:.0f} GiB",
            f"{device.copy_gbps:,.0f} GB/s" if device.copy_gbps else "measured at the first tune",
        )
        for device in known
    ]
    table("device|attached as|architecture|processors|memory|copy bandwidth", rows)


def answer(found: "Answer") -> None:
    print(f"{found.kernel} {format_values(found.problem)} on {found.device}")
    print(f"config:  {found.variant} {format_values(found.config)}")
    print(f"match:   {found.match}" + (f" (differs in {listing(found.differs)})" if found.differs else ""))
    if found.time_us is not None:
        share = f", {_share(found.share_of_roof)} of the roof" if found.share_of_roof else ""
        print(f"time:    {_time(found.time_us)}{share}")
    elif (source := found.measured) is not None:
        took = f"took {_time(source.time_us)}" if source.time_us else "has no time"
        took += f" on {source.fingerprint.device}"
        took += f" with {source.fingerprint.compiler}" if source.fingerprint.compiler else ""
        print(f"from:    {format_values(source.problem)}, which {took}")
    ways = {
        "range": "a tuned range",
        "model": "a model of the stored trials",
        "neighbour": "the nearest winner",
        "default": "" if found.expected_loss is None else "the kernel's default",
    }
    if how := ways.get(found.chosen_by or ""):
        loss = (
            ""
            if found.expected_loss is None
            else f", likely {found.expected_loss:.1%} slower than the best known"
        )
        print(f"chosen:  by {how}{loss}")
    if found.pin is not None:
        print(f"pinned:  by {found.pin.pinned_by}" + (f": {found.pin.note}" if found.pin.note else ""))
        pin_cost(found.pin)
    if found.measured is not None and not found.measured.verified:
        print("It is unverified: it was measured elsewhere, and warptune has not checked its output.")
    elif not found.verified:
        print("This config has not been checked on this problem with today's code.")
    if not found.checked:
        print("The kernel's code is not here, so its constraints were not applied.")
    if found.launches:
        rows = [
            (x.name, format_value(x.grid), x.threads, x.registers, x.shared_bytes, _fit(x))
            for x in found.launches
        ]
        table("launch|grid|threads|registers|shared bytes|occupancy", rows)


def pin_cost(pin: "Pin") -> None:
    if pin.winner_us:
        print(
            f"It last took {_time(pin.latest_us)} and the winner {_time(pin.winner_us)}, "
            f"so the pin costs {pin.cost:.1%}."
        )


def tuned(result: "Tuned | TunedRange") -> None:
    from warptune.service.records import TunedRange

    if isinstance(result, TunedRange):
        return _tuned_range(result)
    resumed = f", {result.resumed} of them stored earlier" if result.resumed else ""
    print(f"{result.kernel} {format_values(result.problem)} on {result.device}")
    print(f"Tried {result.trials} of {result.legal_configs} legal configs{resumed}, in {result.seconds:g} s.")
    named = [("winner" if item.winner == "overall" else "", item) for item in result.variants]
    baseline = result.default and result.default.time_us
    rows = [
        (
            role,
            item.variant,
            format_values(item.config),
            _time(item.time_us),
            _share(item.share_of_roof),
            f"{baseline / item.time_us:.2f}x" if baseline and item.time_us else None,
            _fit(item.launches[0]) if item.launches else None,
        )
        for role, item in [*named, *([("default", result.default)] if result.default else [])]
    ]
    table("|variant|config|time|of roof|vs default|occupancy", rows)
    return _doubts(result.variants, result.failures)


def _tuned_range(result: "TunedRange") -> None:
    resumed = f", {result.resumed} of them stored earlier," if result.resumed else ""
    print(f"{result.kernel} {format_values(result.problem)} on {result.device}")
    print(f"Tried {result.trials} configs{resumed} at {result.sizes} sizes, in {result.seconds:g} s.")
    ranged = RangedProblem.of(result.kernel, registry.get(result.kernel).fields, result.problem)
    varying = [name for name, _ in ranged.places] if ranged else []

    def sizes(problem: dict[str, Any]) -> str:
        return format_values({name: problem[name] for name in varying})

    rows = []
    for item in result.configs:
        won = [x.problem for x in result.winners if (x.variant, x.config) == (item.variant, item.config)]
        rows.append((item.variant, format_values(item.config), len(won), sizes(won[0]), sizes(won[-1])))
    table("variant|config|sizes won|the smallest|the largest", rows)
    print(result.summary)
    if result.held_back:
        worst = max(result.held_back, key=lambda item: item.loss)
        print(f"The worst of those, {sizes(worst.problem)}, loses {worst.loss:.1%}.")
    if result.kept:
        print(f"At {len(result.kept)} sizes an earlier winner did not lose, and keeps that one size.")
    if result.unserved:
        print(f"No config passed at {listing(map(sizes, result.unserved))}.")
    _doubts(result.winners, result.failures)


def _doubts(winners: "list[Result]", failures: "list[Result]") -> None:
    if not all(item.verified for item in winners):
        print("The winner is unverified: nothing checked its output. Give the program a [check].")
    if failures:
        counts = Counter(failure.status.replace("_", " ") for failure in failures)
        print(f"Failed: {listing(f'{count} {status}' for status, count in counts.items())}.")
        last = {(item.variant, *item.config.items()): item for item in failures}.values()
        examples = list({(item.variant, item.reason[:20]): item for item in last}.values())[:SHOWN_FAILURES]
        table(
            "status|variant|config|reason",
            [(f.status, f.variant, format_values(f.config), f.reason) for f in examples],
        )


def replay(found: "Replay") -> None:
    print(
        f"Replayed {found.trials:,} of {found.configs:,} recorded configs with the {found.sampler} sampler."
    )
    print(f"optimum:           {_time(found.optimum_us)}, as recorded")
    print(f"ratio to optimum:  {found.ratio_to_optimum:.3f} (geometric mean; worst {max(found.ratios):.3f})")
    print(f"found the optimum: {found.ratios.count(1)} of {found.seeds} seeds")
    print(f"search time:       {found.cpu_ms_per_trial:.1f} ms of CPU a trial")


def occupancy(fit: "Occupancy") -> None:
    resource = fit.limited_by.replace("_", " ")
    if fit.blocks_per_sm:
        held = f"{fit.blocks_per_sm} blocks and {fit.warps_per_sm} warps an SM ({fit.occupancy:.0%})"
        print(f"{held}, limited by {resource}.")
    else:
        print(f"This cannot launch: a block needs too much of its {resource}.")
    table("resource|blocks it allows", fit.limits.items())


@contextmanager
def progress(ranged: bool = False) -> "Iterator[Callable[[Result, int, int], None]]":
    """A bar on a terminal's stderr, and otherwise a line for each tenth of the search."""
    console = _console(stderr=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    times, tenths = list[float](), set[int]()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting workers", total=None)

        def advance(result: "Result", done: int, planned: int) -> None:
            times.extend([result.time_us] if result.time_us else [])
            state = f"best {_time(min(times))}" if times else "none has passed yet"
            bar.update(
                task,
                completed=done,
                total=planned,
                description="racing the finalists" if done == planned else state,
            )
            if not console.is_terminal and result.stage == "search" and done % max(planned // 10, 1) == 0:
                console.print(f"{done}/{planned} configs, {state}")

        def advance_in_range(result: "Result", done: int, planned: int) -> None:
            verb = "searching" if result.stage == "search" else "racing"
            state = f"{verb} at {format_values(result.problem)}"
            bar.update(task, completed=done, total=planned, description=state)
            if not console.is_terminal and (tenth := 10 * done // planned) not in tenths:
                tenths.add(tenth)
                console.print(f"{done}/{planned} steps, {state}")

        yield advance_in_range if ranged else advance


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """One changing line on a terminal's stderr, and otherwise nothing."""
    console = _console(stderr=True)
    columns = (TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as line:
        task = line.add_task("starting workers")
        yield lambda text: line.update(task, description=text)


def bench_progress(case: dict[str, Any]) -> None:
    _console(stderr=True).print(f"{case['id']}: {_time(case['ours_us'])}")


def bench(report: dict[str, Any]) -> None:
    rows = [
        (
            case["id"],
            _time(case["ours_us"]),
            _share(case["roof_us"] / case["ours_us"]),
            listing(f"{name} {_share(case['roof_us'] / time)}" for name, time in case["peers_us"].items()),
            listing(case["peers_missing"]) if case.get("peers_missing") else None,
        )
        for case in report["cases"]
    ]
    print(report["device"])
    table("case|time|of roof|peers' share of roof|peers not run", rows)
    shares = {case["id"]: case["roof_us"] / case["ours_us"] for case in report["cases"]}
    if len(shares) > WORST:
        worst = listing(
            f"{name} {_share(shares[name])}" for name in sorted(shares, key=shares.__getitem__)[:WORST]
        )
        mean = _share(geometric_mean(shares.values()))
        print(f"The geometric mean is {mean} of the roof. The worst: {worst}.")
