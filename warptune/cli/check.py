"""`warptune check`, whose exit code is its answer."""

import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warptune.cli import output
from warptune.cli.options import Device, Json
from warptune.kernels.core.errors import InputError, WarptuneError, quoted

if TYPE_CHECKING:
    from warptune.service.history.records import Run

app = typer.Typer()

PASS, FAIL, ERROR, INCONCLUSIVE, NOTHING = range(5)
_CODES = {"pass": PASS, "fail": FAIL, "inconclusive": INCONCLUSIVE, "empty": NOTHING}


@app.command()
def check(
    suite: Annotated[Path, typer.Argument(help="The suite, or its folder.")] = Path("warptune.toml"),
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with this git revision, not with the history.")
    ] = None,
    device: Device = None,
    project: Annotated[
        str | None, typer.Option(help="Whose histories these are, if not the suite's.")
    ] = None,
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
    from warptune.check.start import started

    suite = suite / "warptune.toml" if suite.is_dir() else suite
    if suite.resolve() in [file.resolve() for file in (markdown, junit) if file]:
        raise InputError(f"A report would overwrite the suite {suite}.")
    for flag, text in {"--project": project, "--commit": commit, "--branch": branch}.items():
        if text is not None and not (text.isprintable() and len(text) <= 200):
            raise InputError(f"{flag} {quoted(text)} must be at most 200 printable characters.")
    files = {file: write for file, write in ((markdown, reports.markdown), (junit, reports.junit)) if file}
    try:
        for file in files:
            _write(file, "")  # first, so that an older report is never taken for this run's
        with started(suite, base, timeout) as begun:
            from warptune.check import records
            from warptune.check.run import Options, judged

            options = Options(
                project=project, device=device, commit=commit, branch=branch, only=only or (), retune=retune,
                record=record, timeout=timeout,
            )  # fmt: skip
            with redirect_stdout(sys.stderr), output.status() as say:  # a suite's modules may print
                run = judged(begun, options, say)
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
