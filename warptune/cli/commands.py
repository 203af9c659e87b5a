"""Each command parses, calls one function, and prints."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json, Kernel, Modules, Problem, check_name, load
from warptune.dropin import recorded
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError, WarptuneError
from warptune.kernels.core.fields import format_values, read_words
from warptune.kernels.core.ranges import RangedProblem

if TYPE_CHECKING:
    from warptune.service.records import Tuned

app = typer.Typer()

Sampler = Annotated[str, typer.Option(help="What proposes configs: gp, tpe, random or exhaustive.")]


@app.command()
def kernels(
    name: Annotated[str | None, typer.Argument(help="Show this kernel's parameters and knobs.")] = None,
    module: Modules = None,
    json: Json = False,
) -> None:
    """List the kernels and their variants."""
    from warptune import source

    load(module)
    known = source.current().kernels(name)
    if name is None:
        output.show(known, json, output.kernels)
    else:
        output.show(known[0], json, output.kernel)


@app.command()
def devices(json: Json = False) -> None:
    """List the attached devices and those with results."""
    from warptune import source
    from warptune.tuner.backends.devices import attached

    here = [(item.device.id, item.address) for item in attached()]
    output.show(source.current().devices(), json, lambda known: output.devices(known, here))


@app.command()
def tune(
    kernel: Annotated[
        str, typer.Argument(metavar="KERNEL", help="A name from `warptune kernels`, or a recording's folder.")
    ],
    problem: Problem = None,
    device: Device = None,
    trials: Annotated[
        int | None, typer.Option(help="Configs to measure, stored ones included; 60, or 240 for a range.")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Stop searching after this long.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure again instead of resuming.")] = False,
    sampler: Sampler = "gp",
    timeout: Annotated[float, typer.Option(help="Seconds after which a running config has hung.")] = 20.0,
    inputs: Annotated[Path | None, typer.Option(help="An .npz file with your own graph and tensor.")] = None,
    configs: Annotated[
        int | None, typer.Option(help="The most configs that may serve a range; 8 by default.")
    ] = None,
    module: Modules = None,
    json: Json = False,
) -> None:
    """Search for the fastest correct config of a problem, or a few for a range such as m=1..8192."""
    from warptune.tuner.workers.forking import start_early

    if not (recorded.is_recording(Path(kernel)) or module):
        check_name(kernel)  # before the workers' imports take the cores
    start_early()
    from warptune import api

    def search(name: str, fields: Any) -> "Tuned":
        # A file of inputs has the rest of the fields, and takes no range.
        ranged = inputs is None and RangedProblem.of(name, registry.get(name).fields, fields) is not None
        with output.progress(ranged) as advance:
            return api.tune(
                name,
                fields,
                device=device,
                timeout=timeout,
                progress=advance,
                trials=trials,
                seconds=seconds,
                fresh=fresh,
                sampler=sampler,
                inputs=inputs,
                configs=configs,
            )

    load(module)
    try:
        if recorded.is_recording(Path(kernel)):
            _tune_recording(Path(kernel), problem, search, json)
        else:
            output.show(search(kernel, read_words(problem or ())), json, output.tuned)
    except KeyboardInterrupt:
        print(
            "warptune: interrupted; the finished trials are stored, and the same command resumes.",
            file=sys.stderr,
        )
        raise typer.Exit(130) from None


def _tune_recording(
    folder: Path, problem: list[str] | None, search: Callable[[str, Any], "Tuned"], as_json: bool
) -> None:
    """A launch that fails stops no other."""
    if problem:
        raise InputError(f"A recording has its own problems; for one, run tune KERNEL --module {folder}.")
    load([folder])
    launches, done = [next(iter(own.values())) for own in recorded.by_key(recorded.read(folder))], []
    for launch in launches:
        try:
            done.append(search(launch.kernel, {k: x for k, x in launch.problem.items() if x is not None}))
        except WarptuneError as error:
            print(f"warptune: {launch.kernel}: {error}", file=sys.stderr)
    rows = [
        (x.kernel, format_values(x.problem), format_values(x.config), x.time_us, len(x.failures))
        for x in done
    ]
    output.show(done, as_json, lambda _: output.table("kernel|problem|winner|us|failed", rows))
    if len(done) < len(launches):
        raise InputError(f"{len(launches) - len(done)} of {len(launches)} launches could not be tuned.")


@app.command()
def replay(
    file: Annotated[Path, typer.Argument(help="A Kernel Tuner cache or a T4 file, plain or gzipped.")],
    trials: Annotated[int, typer.Option(min=1, help="Configs that each search may measure.")] = 100,
    seeds: Annotated[int, typer.Option(min=1, help="Searches to run.")] = 10,
    sampler: Sampler = "gp",
    json: Json = False,
) -> None:
    """Run the search over a recorded space, with no GPU, and see how near the optimum it gets."""
    from warptune.service.exchange.reading import read_recording
    from warptune.tuner.search import replay as player

    recorded = [entry.trial() for entry in read_recording(file).entries]
    output.show(player.replay(recorded, trials, seeds, sampler), json, output.replay)


@app.command()
def best(
    kernel: Kernel,
    problem: Problem = None,
    device: Device = None,
    variant: Annotated[str | None, typer.Option(help="The best config of this variant alone.")] = None,
    module: Modules = None,
    json: Json = False,
) -> None:
    """Show the best known config of a problem, and how well it matches."""
    from warptune import api

    load(module)
    with warnings.catch_warnings():
        # Triton 3.9 says this at any compile, but these kernels are compiled only to be described.
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION is unset")
        answer = api.best(kernel, read_words(problem or ()), device=device, variant=variant)
    output.show(answer, json, output.answer)


@app.command()
def occupancy(
    arch: Annotated[str, typer.Option(help="Such as sm_90.")],
    threads: Annotated[int, typer.Option(help="Threads in a block.")],
    registers: Annotated[int, typer.Option(help="Registers of a thread.")],
    shared: Annotated[int, typer.Option(help="Bytes of shared memory of a block.")] = 0,
    json: Json = False,
) -> None:
    """Work out how many blocks an SM holds, and what limits them."""
    from warptune.tuner.backends import occupancy as model

    output.show(model.occupancy(arch, threads, registers, shared), json, output.occupancy)


@app.command()
def bench(
    only: Annotated[
        list[str] | None, typer.Option(help="Case ids to run and replace, such as 'scan-*'.")
    ] = None,
    device: Device = None,
    file: Annotated[
        Path | None,
        typer.Option("--output", help="By default benchmarks/results/MODEL.json, such as h100.json."),
    ] = None,
    commit: Annotated[str | None, typer.Option(help="The commit to record, where git cannot tell.")] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="Time problems generated from this, in place of the fixed ones.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Tune each problem first.")] = False,
    json: Json = False,
) -> None:
    """Time the built-in kernels beside a copy and their peers: torch, torch.compile, CUB, NumPy."""
    from warptune.bench.run import run

    report = run(only or ["*"], device, file, commit, output.bench_progress, seed=seed, tune=tune)
    output.show(report, json, output.bench)
