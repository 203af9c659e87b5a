"""The suite that `warptune init` writes."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from warptune.check.suite import VERSION
from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.service.history.timings import THRESHOLDS
from warptune.tuner.backends import devices

EXAMPLE = "scan", {"shape": "1024x1024"}
_TEXT = """\
# `warptune check` times these cases against their history, and `--base origin/main` against that revision.
version = {version}
threshold = "{threshold:.0%}"
modules = {modules}  # Python files that register your kernels, relative to this one

# A case may also have a name, threshold, variant and config. To drop one, set `retired = true` for one run.
[[case]]
kernel = {kernel}
problem = {problem}
"""


def write(path: Path, kernel: str | None, problem: Mapping[str, str], modules: Sequence[Path]) -> None:
    """With one case, which is checked first. The modules have been loaded."""
    if kernel is None:
        kernel, problem = EXAMPLE
    registry.get(kernel).parse(problem)
    values = {
        "modules": [os.path.relpath(module, path.parent) for module in modules],
        "kernel": kernel,
        "problem": shlex.join(f"{name}={value}" for name, value in problem.items()),
    }
    literals = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    threshold = THRESHOLDS[devices.find_attached(None).device.backend]
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEXT.format(version=VERSION, threshold=threshold, **literals))
    except FileExistsError:
        raise InputError(f"{path} exists, and was left as it is; add a [[case]] to it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
