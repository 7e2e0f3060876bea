"""Finding a device that works, and the memory that it has."""

import torch

from fvsvm._errors import FvsvmError, first_line
from fvsvm._machine import available_memory
from fvsvm._progress import log

CPU = torch.device("cpu")
USE_CPU = "use trainer.accelerator=cpu (in Python, device='cpu')"


def find_device(name: str | torch.device) -> torch.device:
    """Turn ``auto``, ``cpu``, ``cuda`` or ``cuda:1`` into a device that works."""
    device = named_device(name)
    if fault := fault_of(device):
        return give_up_gpu(fault, is_auto=name == "auto")
    return device


def named_device(name: str | torch.device) -> torch.device:
    """Likewise for one that is present. It is not touched, which would take some of its memory."""
    if name == "auto":
        return torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    kind, _, index = str(name).partition(":")
    if kind == "cpu":
        return CPU
    if kind != "cuda" or (index and not index.isdecimal()):
        raise FvsvmError(f"Unknown device {name}: use auto, cpu, cuda or cuda:<number>.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise FvsvmError(
            f"GPU {index or 0} was asked for, but torch finds {count} CUDA GPUs here: "
            f"{USE_CPU}, or check the driver."
        )
    return torch.device("cuda", int(index or 0))


def fault_of(device: torch.device) -> str | None:
    """Why a small product fails there. Torch also lists cards for which it has no kernels."""
    if device.type != "cuda":
        return None
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).cpu()
    except Exception as error:  # the driver, CUDA's start and the kernels each have their types
        return f"GPU {device.index} cannot be used ({first_line(error)})"
    return None


def give_up_gpu(fault: str, *, is_auto: bool) -> torch.device:
    if not is_auto:
        raise FvsvmError(
            f"{fault}: check that it has free memory and that this build of torch supports it, "
            f"or {USE_CPU}."
        )
    log.warning(f"{fault}, so the CPU does the work")
    return CPU


def free_memory(device: torch.device) -> int:
    """Bytes. On a GPU they include those that torch holds and does not use."""
    if device.type != "cuda":
        return available_memory()
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


def whole_memory(device: torch.device) -> int:
    """A GPU's bytes. Unlike the free ones, they are the same in every run."""
    return torch.cuda.mem_get_info(device)[1]
