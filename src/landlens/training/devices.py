"""Selection of the PyTorch device and the floating-point precision."""

import re
from typing import Literal

import torch

from landlens.errors import InputError
from landlens.training.parameters import Precision


def resolve_device(name: str) -> torch.device:
    """Return the named device. "auto" selects CUDA, then MPS, then the CPU."""
    name = name.strip().lower()
    device_counts = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.mps.is_available()),
        "cpu": 1,
    }
    if name == "auto":
        return torch.device(next(backend for backend, count in device_counts.items() if count))
    match = re.fullmatch(r"(cpu|cuda|mps)(?::(\d{1,2}))?", name)
    if not match:
        raise InputError(f"`device` must be auto, cpu, cuda, cuda:N or mps; got {name!r}.")
    if int(match[2] or 0) >= device_counts[match[1]]:
        raise InputError(
            f'PyTorch finds no {name} device. Check its driver, or set `device="cpu"`.'
        )
    return torch.device(name)


def validate_devices(name: str, gpu_count: int) -> None:
    """Raise InputError unless `gpu_count` consecutive devices exist, starting at `name`."""
    device = resolve_device(name)
    if gpu_count > 1 and name != "cpu":
        resolve_device(f"cuda:{(device.index or 0) + gpu_count - 1}")


def resolve_fabric_precision(
    precision: Precision, device: torch.device
) -> Literal["32-true", "bf16-mixed", "16-mixed"]:
    """Return Fabric's name for `precision`. "auto" uses 16 bits if `device` has native support."""
    if precision == "auto" and device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bfloat16" if has_bfloat16 else "float16"
    elif precision == "auto" and device.type == "cpu":
        # Without these instructions, bfloat16 is emulated and slower than float32.
        precision = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"
    if precision == "bfloat16":
        return "bf16-mixed"
    return "16-mixed" if precision == "float16" else "32-true"
