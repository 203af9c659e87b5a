"""Runs CUDA C++ kernels on CPU tensors, as Triton's interpreter does Triton's. It checks logic alone."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from warptune.kernels.cuda import types
from warptune.kernels.cuda.packing import Packer

# A vector access that would fault on a GPU stops the test process here too.
FLAGS = (
    "-std=c++17 -O0 -w -shared -fPIC -fno-gnu-unique -fsanitize=alignment -fsanitize-undefined-trap-on-error"
)


def run(kernel, *arguments, grid, num_warps=4, shared=0, **macros):
    """Stands in for `CudaKernel.run`, and like it returns launchers by grid."""
    library, packer = _build(kernel.name, kernel.text(macros))
    (blocks,) = grid

    def launch(*arguments, stream=None):
        kept_within = library.launch(packer(arguments), blocks, 32 * num_warps, shared)
        assert kept_within, f"{kernel.name} wrote past its {shared} bytes of shared memory"

    launch(*arguments)
    return {(blocks, 1, 1): launch}


@functools.cache
def _build(name, text):
    if shutil.which("g++") is None:
        pytest.skip("without a GPU, CUDA C++ kernels are run through g++")
    text = text.replace("extern __shared__", "extern").replace("__shared__", "static")
    with tempfile.TemporaryDirectory() as folder:
        header, built = Path(__file__).with_name("cuda.hpp"), f"{folder}/{name}.so"
        command = ["g++", *FLAGS.split(), "-include", header, "-x", "c++", "-", "-o", built]
        text += f"{types.probe(True)}\nEXPORT({name}, {types.list_of(name)})"
        subprocess.run(command, input=text, text=True, check=True)
        library = ctypes.CDLL(built)
    numbers = (ctypes.c_int * 4096)()
    count = library.types(numbers)
    return library, Packer(name, types.read(numbers[:count]))
