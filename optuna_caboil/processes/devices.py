"""What a trial leaves behind on its device: memory, and faults that outlast it."""

import gc
import re

import torch

from optuna_caboil.processes.errors import causes

# Before torch 2.8 these are plain RuntimeErrors. cuBLAS and cuDNN report an earlier fault so too.
_LASTING_FAULT = re.compile(r"(CUDA|HIP|NCCL) error|(CUBLAS|CUDNN)_STATUS_(EXECUTION|INTERNAL)")
_NO_MEMORY = re.compile(r"out of memory|can't allocate memory|ALLOC_FAILED")


def breaks_device(error: BaseException) -> bool:
    """Whether this process can no longer use its device, as after a device-side assert."""
    fault = getattr(torch, "AcceleratorError", ())
    return any(
        isinstance(cause, fault)
        or (isinstance(cause, RuntimeError) and _LASTING_FAULT.search(str(cause)) is not None)
        for cause in causes(error)
    )


def lacks_memory(error: BaseException) -> bool:
    """Whether the device or the machine was full, which may pass."""
    return any(
        isinstance(cause, MemoryError | torch.cuda.OutOfMemoryError)
        or (isinstance(cause, RuntimeError) and _NO_MEMORY.search(str(cause)) is not None)
        for cause in causes(error)
    )


def free_memory() -> None:
    """A Trainer and its model refer to each other, as do an error and its frames' activations."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
