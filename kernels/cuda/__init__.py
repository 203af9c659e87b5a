"""Kernels in CUDA C++: compiled by NVRTC, for any GPU and without one, and launched through the driver."""

from importlib.resources import files


def read_sources(package: str, *names: str) -> str:
    """The prelude that built-in kernels share, then a package's own files."""
    parts = [(files(__name__), "prelude.cu"), *[(files(package), name) for name in names]]
    return "".join(f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for folder, name in parts)
