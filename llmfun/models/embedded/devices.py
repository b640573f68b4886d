"""Which processors llama.cpp can use here, how many layers go to a GPU, and what `doctor` says about it."""

import ctypes
import shutil
from dataclasses import dataclass
from typing import Any

from llama_cpp._ggml import libggml

from llmfun.config.sections.models import EmbeddedConfig
from llmfun.models.embedded import extra, native

ALL_LAYERS = -1
_GPU_KINDS = (1, 2)  # In `ggml_backend_dev_type`: with memory of its own, and integrated.


@dataclass(frozen=True)
class Device:
    name: str
    is_gpu: bool


def devices() -> list[Device]:
    native.start()
    handles = [
        _call("ggml_backend_dev_get", ctypes.c_void_p, index)
        for index in range(_call("ggml_backend_dev_count", ctypes.c_size_t))
    ]
    return [
        Device(
            _call("ggml_backend_dev_description", ctypes.c_char_p, handle).decode(errors="replace").strip(),
            _call("ggml_backend_dev_type", ctypes.c_int, handle) in _GPU_KINDS,
        )
        for handle in handles
    ]


def gpu_layers(config: EmbeddedConfig) -> int:
    """Returns how many layers to offload: none without a GPU, and with one all, unless the settings say."""
    if not any(device.is_gpu for device in devices()):
        return 0
    return ALL_LAYERS if config.gpu_layers is None else config.gpu_layers


def report(config: EmbeddedConfig) -> tuple[str, bool]:
    """Says where the model would run. The second value is False if a GPU is wanted, but cannot be used."""
    gpus = " and ".join(device.name for device in devices() if device.is_gpu)
    if layers := gpu_layers(config):
        return (
            f"{gpus}, for {'all' if layers == ALL_LAYERS else f'up to {layers}'} of the model's layers",
            True,
        )
    cpu = f"the model runs on the CPU (threads: {config.threads or native.default_threads()})"
    if config.gpu_layers == 0:
        return f"{gpus or 'a GPU'} is not used, as embedded.gpuLayers is 0; {cpu}", True
    if shutil.which("nvidia-smi"):
        return (
            f"NVIDIA's driver is installed, but this llama.cpp finds no GPU, so {cpu}. "
            f"If nvidia-smi lists one, install the CUDA toolkit and run: {extra.cuda_build_command()}"
        ), False
    if config.gpu_layers:
        return f"embedded.gpuLayers is set, but this llama.cpp finds no GPU, so {cpu}", False
    return f"none found; {cpu}", True


def _call(name: str, result: Any, *arguments: int) -> Any:
    """Calls one of ggml's functions, which llama-cpp-python does not bind. Arguments are pointer-sized."""
    return ctypes.CFUNCTYPE(result, *[ctypes.c_size_t] * len(arguments))((name, libggml))(*arguments)
