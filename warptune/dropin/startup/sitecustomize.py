"""Python runs this as it starts. It then runs the `sitecustomize` that this one hides, if there is one."""

import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    # Another environment may lack what warptune needs.
    if os.environ.get("WARPTUNE_RUN_PREFIX") == os.path.realpath(sys.prefix):
        # The very warptune that was run, which may be on the path only as the working directory.
        sys.path.insert(0, os.path.normpath(os.path.join(folder, "../../..")))
        try:
            running = importlib.import_module("warptune.dropin.running")
        finally:
            del sys.path[0]
        running.begin()
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _start()
