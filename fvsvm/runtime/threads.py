"""Torch's OpenMP threads, in a process that belongs to another program."""

import ctypes
import os
import sys
import threading
from functools import partial

import torch

# A symbol is also looked up in the libraries that this one links to: torch's own OpenMP and MKL.
_TORCH = ctypes.CDLL(torch._C.__file__) if sys.platform == "linux" else None
_PAUSE_SOFT = 1  # OpenMP's omp_pause_soft, which keeps every setting


def set_own_threads(count: int) -> None:
    """Set torch's thread count for this thread alone.

    ``torch.set_num_threads`` would also set that of every thread to come.
    """
    before = torch.get_num_threads()  # a thread's first call resets its count, so that comes first
    if _TORCH is None:
        torch.set_num_threads(count)
        restoring = threading.Thread(target=torch.set_num_threads, args=[before])
        restoring.start()
        restoring.join()
        return
    _TORCH.omp_set_num_threads(count)
    if torch.backends.mkl.is_available():
        _TORCH.MKL_Set_Num_Threads_Local(count)


# A forked child has none of its parent's threads, and GNU's OpenMP would wait for them for ever.
# So they end before a fork, and each process starts its own when it next needs them.
if _TORCH is not None:
    os.register_at_fork(before=partial(_TORCH.omp_pause_resource_all, _PAUSE_SOFT))
