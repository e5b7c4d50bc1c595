"""Why a GPU that is in this machine cannot be used."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from tilewright.verifier.compiler_text import shortened

_BUS = Path("/sys/bus/pci/devices")
_NVIDIA, _AMD = "0x10de", "0x1002"
_DISPLAY, _ACCELERATOR = "0x03", "0x12"


def driver_trouble() -> str | None:
    """For a machine on which no device was found. None if there seems to be none."""
    if shutil.which("nvidia-smi"):
        try:
            listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=False)
        except (OSError, subprocess.SubprocessError) as error:
            return f"nvidia-smi does not answer ({error}). Reinstall NVIDIA's driver"
        if listing.returncode:
            said = shortened(" ".join((listing.stdout + listing.stderr).split()), 200)
            return f"NVIDIA's driver does not answer ({said}). Reboot, or reinstall it"
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            return f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} hides the GPU. Unset it"
        return "nvidia-smi gives no compute capability. Upgrade NVIDIA's driver"
    if _on_the_bus(_NVIDIA, _DISPLAY):
        return "there is an NVIDIA GPU, and no nvidia-smi. Install NVIDIA's driver, or give the container the GPU"
    if _on_the_bus(_AMD, _ACCELERATOR):
        return "there is an AMD accelerator that ROCm does not list. Install the amdgpu driver"
    return None


def _on_the_bus(vendor: str, kind: str) -> bool:
    for device in _BUS.glob("*"):
        with suppress(OSError):
            if (device / "vendor").read_text().strip() == vendor and (device / "class").read_text().startswith(kind):
                return True
    return False
