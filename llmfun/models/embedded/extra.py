"""Checks that the `local` extra is installed, and tells a user how to install or rebuild it."""

import shlex
from importlib.util import find_spec

from llmfun.config.resources import RESOURCES, install_extra, pip_install

_PACKAGE = "llama-cpp-python"


def is_installed() -> bool:
    return all(find_spec(module) for module in ("llama_cpp", "gguf", "huggingface_hub"))


def install_command() -> str:
    return f"{_cmake_arguments()} {install_extra('local')}"


def cuda_build_command() -> str:
    """Returns the command that compiles the installed version of llama.cpp again, for NVIDIA GPUs."""
    from importlib.metadata import version

    # Without these flags, pip keeps the installed build or takes the CPU build from its cache.
    anew = ("--force-reinstall", "--no-cache-dir", "--no-deps", "--no-binary", _PACKAGE)
    return f"{_cmake_arguments('-DGGML_CUDA=ON')} {pip_install(*anew, f'{_PACKAGE}=={version(_PACKAGE)}')}"


def _cmake_arguments(*more: str) -> str:
    lean_build = f"-DCMAKE_PROJECT_llama_cpp_INCLUDE={RESOURCES / 'config' / 'llama-build.cmake'}"
    return f"CMAKE_ARGS={shlex.quote(' '.join([*more, lean_build]))}"


def model_choices() -> str:
    return (
        "The embedded model needs the `local` extra, which is not installed. Choose one of these:\n"
        f"  Install it (needs a C++ compiler):  {install_command()}\n"
        '  Use a model server of your own:     llmfun -p "TASK" --base-url http://localhost:8080/v1'
        " --model NAME\n"
        '  Use Ollama:                         llmfun -p "TASK" --model ollama:NAME\n'
        '  Use a provider:                     OPENAI_API_KEY=... llmfun -p "TASK" --model openai:NAME'
    )
