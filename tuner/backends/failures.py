"""What an exception from a compiler or a launch means for a trial."""

import errno
import re

import torch
import triton

from warptune.kernels.cuda import nvrtc
from warptune.tuner.records import Failure

_SHORTAGE = re.compile(r"DefaultCPUAllocator|`ptxas` failed with error code -(2|9|15)\b")


def explain(error: BaseException) -> str:
    """One line for a trial's reason. Triton wraps the real complaint in a listing for each call level."""
    while isinstance(error, triton.CompilationError) and error.__cause__ is not None:
        error = error.__cause__
    lines = str(error).strip().splitlines() or [""]
    message = getattr(error, "error_message", None) or lines[0]
    return f"{type(error).__name__}: {message}"[:500]


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if is_out_of_memory(error) or isinstance(error, triton.OutOfResources):
        return Failure("out_of_resources", explain(error), is_out_of_memory(error))
    compiling = isinstance(error, triton.TritonError | nvrtc.CompileError)
    return Failure("compile_error" if compiling else "crashed", explain(error))


def is_out_of_memory(error: BaseException) -> bool:
    """Of a device, the host or a disk. torch's allocator for the CPU has no exception of its own.

    A compiler that was ended by a signal counts too: that is how Linux frees memory, and no config's fault.
    """
    full = isinstance(error, OSError) and error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT)
    return (
        full or isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_SHORTAGE.search(str(error)))
    )
