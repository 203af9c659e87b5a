"""`warptune run`: Python itself, in which Triton is patched once the program imports it.

Not before, since a program may first set variables that Triton and CUDA read only once.
"""

import atexit
import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NoReturn

from warptune.dropin import journal

_VARIABLE = "WARPTUNE_RUN"


def become_python(words: Sequence[str], options: Path | None, record: Path | None) -> NoReturn:
    """So signals, the terminal and the exit code are the program's own."""
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    order = {"pid": os.getpid(), "record": record and str(record.resolve())}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(path), _VARIABLE: json.dumps(order)}
    environment["WARPTUNE_RUN_PREFIX"] = os.path.realpath(sys.prefix)
    if options is not None:
        environment["WARPTUNE_PATCH"] = str(options.resolve())
    os.execve(sys.executable, [sys.executable, *words], environment)


def begin() -> None:
    """In the program and in the Pythons that it starts. Those say nothing unless they have met a kernel."""
    if _VARIABLE not in os.environ:
        return
    order = json.loads(os.environ[_VARIABLE])

    def end() -> None:
        if journal.entries or journal.notes or os.getpid() == order["pid"]:
            journal.print_summary()

    sys.meta_path.insert(0, _AfterTriton(order["record"]))
    os.register_at_fork(after_in_child=journal.clear)
    atexit.register(end)


class _AfterTriton:
    def __init__(self, record: str | None) -> None:
        self._record = record

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != "triton":
            return None
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.origin is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                self._patch()

            loader.exec_module = execute_and_patch
        return spec

    def _patch(self) -> None:
        from warptune.dropin.patching import patch

        patch()
        if self._record is not None:
            journal.on_launch.append(self._save)

    def _save(self, tuner: Any, call: Any) -> None:
        from warptune.dropin.recorded.saving import recorder

        recorder(self._record).observe(tuner, call)
