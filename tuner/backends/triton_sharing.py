"""Work that the configs of one Triton kernel can share. It uses private names of Triton's.

Triton's front end is Python, so threads cannot run it side by side. Its output follows the constexpr
arguments, and seldom `num_warps` or `num_stages`, which are what most of a list's configs differ in.

`num_stages` changes nothing in a kernel with no loop to pipeline. LLVM and ptxas, the slow parts,
then run once for all its values.
"""

import functools
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from triton import knobs
from triton._C.libtriton import ir
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from warptune.tuner.backends.triton_internals import replaced

# The stages that follow the pipelining.
BACK_END = ("llir", "ptx", "cubin", "amdgcn", "hsaco")

_sharing: ContextVar["_Shared | None"] = ContextVar("sharing", default=None)


@contextmanager
def shared_work(kernel: Any) -> Iterator[None]:
    """`kernel` is a jit function, or what wraps one."""
    while not isinstance(kernel, JITFunction) and hasattr(kernel, "fn"):
        kernel = kernel.fn
    with ExitStack() as stack:
        with suppress(Exception):
            from triton.compiler import ASTSource

            caches = kernel.device_caches[driver.active.get_current_device()]  # or each thread makes its own
            if kernel.ASTSource is ASTSource:
                shared = _Shared(ASTSource, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                stack.enter_context(replaced(kernel, "ASTSource", shared.source))
                backend: Any = next(type(x) for x in caches if hasattr(x, "add_stages"))
                _wrap_stages(backend)
                compile_ = functools.partial(shared.compile, kernel.compile)
                stack.enter_context(replaced(kernel, "compile", compile_))
        yield


def build_launcher(compiled: Any) -> None:
    """Before 3.7, a kernel's first launch waits for the C compiler. Its configs share the result."""
    with suppress(Exception):
        driver.active.launcher_cls(compiled.src, compiled.metadata)


@functools.cache
def _wrap_stages(backend: Any) -> None:
    """For good, since other threads may be compiling. Outside `shared_work` it changes nothing."""
    add: Callable[..., None] = backend.add_stages

    def add_stages(self: Any, stages: dict[str, Any], options: Any, *rest: Any) -> None:
        add(self, stages, options, *rest)
        if (shared := _sharing.get()) and not getattr(knobs.runtime, "add_stages_inspection_hook", None):
            watching: dict[str, Any] = {}
            add(self, watching, watched := _Watched(options), *rest)
            for name in stages.keys() & BACK_END:
                stages[name] = functools.partial(shared.stage, name, watching[name], watched)

    backend.add_stages = add_stages


def _common(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: metadata[key] for key in sorted(metadata) if key not in ("hash", "num_stages")}


class _Watched:
    __slots__ = ("_options", "_read")  # so that `__dict__` is read from the options too

    def __init__(self, options: Any) -> None:
        self._options, self._read = options, dict[str, Any]()

    def __getattr__(self, name: str) -> Any:
        value = self._read[name] = getattr(self._options, name)
        return value


class _Shared:
    def __init__(self, kind: type, folder: Path) -> None:
        self._kind, self._folder = kind, folder
        self._made: dict[str, tuple[threading.Lock, list[tuple[dict[str, Any], Path]]]] = {}
        self._lowered: dict[tuple[str, ...], tuple[threading.Lock, list[tuple[Any, dict[str, Any]]]]] = {}

    def compile(self, real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        token = _sharing.set(self)
        try:
            return real(*args, **kwargs)
        finally:
            _sharing.reset(token)

    def stage(
        self, name: str, lower: Callable[..., Any], options: _Watched, code: Any, metadata: dict[str, Any]
    ) -> Any:
        """The result for the same code and options, `num_stages` apart, serves if it did not read that."""
        key = name, str(code), repr(_common(metadata))
        lock, made = self._lowered.setdefault(key, (threading.Lock(), []))
        with lock:
            if made:
                metadata.update(made[0][1])
                return made[0][0]
            result = lower(code, metadata)
            if isinstance(result, str | bytes) and "num_stages" not in options._read:
                made.append((result, _common(metadata)))
            return result

    def source(self, *args: Any, **kwargs: Any) -> Any:
        source = self._kind(*args, **kwargs)
        source.make_ir = lambda *given: self._make_ir(source, *given)
        return source

    def _make_ir(self, source: Any, target: Any, options: Any, *rest: Any) -> Any:
        """One that was made before serves if the options that were read for it are the same."""
        del source.make_ir
        make: Callable[..., Any] = source.make_ir
        lock, made = self._made.setdefault(key := source.hash(), (threading.Lock(), []))
        with suppress(Exception):  # an error is the front end's own to report
            with lock:
                alike = (
                    file for read, file in made if all(getattr(options, k) == x for k, x in read.items())
                )
                if (file := next(alike, None)) is None:
                    module = make(target, watched := _Watched(options), *rest)
                    (file := self._folder / f"{key}-{len(made)}.mlir").write_text(str(module))
                    made.append((watched._read, file))
                    return module
            module = ir.parse_mlir_module(str(file), context := rest[-1])
            module.context = context
            return module
        return make(target, options, *rest)
