"""Commands that give a process a kernel's code, as nearly ready to run as this server can tell."""

import shlex

from warptune.kernels.core import registry

_UNKNOWN = "FILE"


def module_words(kernel: str) -> list[str]:
    """The options that load it. Where its code is not here, a placeholder stands for its file."""
    if kernel in registry.BUILT_IN:
        return []
    code = registry.find(kernel)
    files = [origin.file or _UNKNOWN for origin in registry.origins(code)] if code else [_UNKNOWN]
    return [word for file in files for word in ("--module", file)]


def placeholder_note(kernel: str) -> str:
    return f" {_UNKNOWN} is the file that registers {kernel}." * (_UNKNOWN in module_words(kernel))


def start_worker(kernel: str) -> str:
    command = shlex.join(["warptune", "worker", *module_words(kernel)])
    return (
        f"run `{command}` on a host with the device and this server's WARPTUNE_DB.{placeholder_note(kernel)}"
    )
