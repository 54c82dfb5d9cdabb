"""Shields the models from the host process's torch settings, and the host from the models."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import ThreadpoolController


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def _mkl_thread_setter() -> Callable[[int], int] | None:
    """MKL's per-thread limit. Torch links MKL in, where threadpoolctl does not find it."""
    if sys.platform != "linux":
        return None
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
        return library.MKL_Set_Num_Threads_Local
    except (OSError, AttributeError):
        return None


@contextmanager
def isolated() -> Iterator[None]:
    """Compute on one CPU thread, with autograd on and autocast off.

    The matrices are small, so more threads only contend. Every setting here belongs to the calling
    thread; ``torch.set_num_threads`` would reach training threads that start meanwhile.
    """
    # Torch sets a thread's counts at its first use, which must not undo the limit.
    torch.get_num_threads()
    with ExitStack() as stack:
        stack.enter_context(_openmp().limit(limits=1))
        if set_mkl_threads := _mkl_thread_setter():
            stack.callback(set_mkl_threads, set_mkl_threads(1))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(np.errstate(all="ignore"))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield
