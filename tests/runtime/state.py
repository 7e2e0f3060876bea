"""The settings that all the code in a process shares."""

import csv
import logging
import multiprocessing
import os
import random
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, ImageFile


def _torch_threads():
    return torch.get_num_threads(), torch.__config__.parallel_info()


def _filters(logger):
    """Return a logger's filters, except the one that fvsvm's own has from its import on."""
    return logger.filters[1:] if logger.name == "fvsvm" else [*logger.filters]


def _loggers():
    known = logging.root.manager.loggerDict
    loggers = [logging.root, *(each for each in known.values() if type(each) is logging.Logger)]
    found = {each.name: (each.level, [*each.handlers], _filters(each)) for each in loggers}
    return {name: own for name, own in found.items() if any(own)}


def shared_state():
    with ThreadPoolExecutor(1) as pool:
        of_new_threads = pool.submit(_torch_threads).result()
    return {
        "random": hash(random.getstate()),
        "NumPy's random": repr(np.random.get_bit_generator().state),
        "torch's random": torch.get_rng_state().tolist(),
        "warning filters": [*warnings.filters],
        "loggers": _loggers(),
        "environment": dict(os.environ),
        "torch's threads": _torch_threads(),
        "those of a new thread": of_new_threads,
        "torch's modes": (torch.is_grad_enabled(), torch.get_default_dtype()),
        "precision": (
            torch.get_float32_matmul_precision(),
            torch.backends.mkldnn.conv.fp32_precision,
        ),
        "NumPy's errors": np.geterr(),
        "Pillow's limits": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "signals": [signal.getsignal(number) for number in signal.Signals],
        "start method": multiprocessing.get_start_method(allow_none=True),
        "streams and hooks": (sys.stdout, sys.stderr, sys.excepthook, warnings.showwarning),
        "limits": (csv.field_size_limit(), sys.getrecursionlimit()),
    }


def changed_since(before):
    return [name for name, value in shared_state().items() if value != before[name]]
