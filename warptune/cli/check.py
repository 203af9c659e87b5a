"""`warptune check`, whose exit code is its answer, and `warptune init`."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json, Modules, Problem, load
from warptune.kernels.core.errors import InputError, WarptuneError, quoted
from warptune.kernels.core.fields import read_words

if TYPE_CHECKING:
    from warptune.check.options import Options
    from warptune.service.history.records import Run

app = typer.Typer()

SUITE = Path("warptune.toml")
PASS, FAIL, ERROR, INCONCLUSIVE, NOTHING = range(5)
_CODES = {"pass": PASS, "fail": FAIL, "inconclusive": INCONCLUSIVE, "empty": NOTHING}


@app.command()
def check(
    suite: Annotated[Path, typer.Argument(help="The suite, or its folder.")] = SUITE,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with this git revision, not with the history.")
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Judge the JSON of pytest-benchmark, Google Benchmark or nvbench instead.",
        ),
    ] = None,
    retire: Annotated[
        list[str] | None, typer.Option(help="With --from, names of benchmarks that have gone for good.")
    ] = None,
    device: Device = None,
    project: Annotated[
        str | None, typer.Option(help="Whose histories these are, if not the suite's.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The suite's name, if not the usual one.")] = None,
    threshold: Annotated[str | None, typer.Option(help="For every case, such as 2%.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Names of cases to run, such as 'scan*'.")] = None,
    commit: Annotated[str | None, typer.Option(help="The commit to record, where git cannot tell.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to record, where git cannot tell.")] = None,
    retune: Annotated[
        bool, typer.Option("--retune", help="Also search, and say if a retune would help.")
    ] = False,
    record: Annotated[bool, typer.Option(help="Store the run.")] = True,
    advisory: Annotated[
        bool, typer.Option("--advisory", help="Of all verdicts, let only a wrong result fail.")
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=0.001, max=86400, help="Seconds after which a running config has hung.")
    ] = 20.0,
    markdown: Annotated[Path | None, typer.Option(help="Write a report for a pull request here.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write a JUnit report here.")] = None,
    json: Json = False,
) -> None:
    """Time a suite, record the run, and say whether anything got slower.

    Exit codes: 0 pass, 1 regression or wrong result, 2 usage or error, 3 inconclusive, 4 nothing measured.
    """
    from warptune.check import reports
    from warptune.check.options import Options

    suite = suite / SUITE if suite.is_dir() else suite
    for given in (suite, *(results or ())):
        if given.resolve() in [file.resolve() for file in (markdown, junit) if file]:
            raise InputError(f"A report would overwrite {given}.")
    if results and (base is not None or retune):
        raise InputError("--from judges times that are already taken, so it takes no --base or --retune.")
    if (
        results
        and suite != SUITE
        and not (suite.exists() or (suite.name == SUITE.name and suite.parent.is_dir()))
    ):
        raise InputError(f"There is no suite {suite}; give each file of results its own --from.")
    if retire and not results:
        raise InputError("--retire goes with --from; in a suite, give the case `retired = true`.")
    for flag, text in {"--project": project, "--name": name, "--commit": commit, "--branch": branch}.items():
        if text is not None and not (text.isprintable() and len(text) <= 200):
            raise InputError(f"{flag} {quoted(text)} must be at most 200 printable characters.")
    options = Options(
        project=project, name=name, threshold=_threshold(threshold), device=device, commit=commit,
        branch=branch, only=only or (), retune=retune, record=record, timeout=timeout,
    )  # fmt: skip
    files = {file: write for file, write in ((markdown, reports.markdown), (junit, reports.junit)) if file}
    try:
        for file in files:
            _write(file, "")  # first, so that an older report is never taken for this run's
        if results:
            from warptune.check import foreign

            run = foreign.judged(results, suite, retire or (), options)
        else:
            run = _timed(suite, base, options)
        from warptune.check import records  # only now, so that the workers' imports overlap this one's

        run, stored = (
            records.recorded(run)
            if record and (run.outcome != "empty" or run.moves_baseline)
            else (run, True)
        )
        output.show(run, json, _print)
        for file, render in files.items():
            _write(file, render(run))
    except WarptuneError:
        raise
    except KeyboardInterrupt:
        print("warptune: interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception:  # Python's own code for this is 1, which would read as a regression
        traceback.print_exc()
        sys.exit(ERROR)
    code = _CODES[run.outcome]
    if advisory and code != NOTHING:
        code = FAIL if any(case.verdict == "wrong" for case in run.cases) else PASS
    sys.exit(code if stored or code == FAIL else ERROR)


@app.command()
def init(
    kernel: Annotated[
        str | None, typer.Argument(metavar="[KERNEL]", help="Of the first case; by default, a scan.")
    ] = None,
    problem: Problem = None,
    module: Modules = None,
) -> None:
    """Write a starting suite, warptune.toml, in this folder."""
    from warptune.check import starter
    from warptune.check.repository import Repository
    from warptune.tuner.workers import revisions

    revisions.put_first(Repository(SUITE.parent).root)
    load(module)
    starter.write(SUITE, kernel, read_words(problem or ()), module or ())
    print(f"Wrote {SUITE}. Commit it, and `warptune check` starts its history.")


def _threshold(text: str | None) -> float | None:
    from warptune.check.suite import fraction

    try:
        return (
            None if text is None else fraction(float(text) if text.replace(".", "", 1).isdecimal() else text)
        )
    except ValueError as error:
        raise InputError(f"--threshold: {error}.") from None


def _timed(suite: Path, base: str | None, options: "Options") -> "Run":
    from warptune.check.start import started

    with started(suite, base, options.timeout) as begun:
        from warptune.check.run import judged

        with redirect_stdout(sys.stderr), output.status() as say:  # a suite's modules may print
            return judged(begun, options, say)


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"The report {file} cannot be written: {error.strerror}.") from None


def _print(run: "Run") -> None:
    from warptune.check import reports

    print(*reports.context(run), sep="\n")
    if run.cases:
        output.table("|".join(reports.COLUMNS), reports.rows(run))
    print(*reports.remarks(run), reports.headline(run), sep="\n")
