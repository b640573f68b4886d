"""Checks that the `local` extra is installed, and tells a user who lacks it what to do."""

import shlex
from importlib.util import find_spec

from llmfun.config.resources import RESOURCES, install_extra


def is_installed() -> bool:
    return all(find_spec(module) for module in ("llama_cpp", "gguf", "huggingface_hub"))


def install_command() -> str:
    lean_build = f"-DCMAKE_PROJECT_llama_cpp_INCLUDE={RESOURCES / 'config' / 'llama-build.cmake'}"
    return f"CMAKE_ARGS={shlex.quote(lean_build)} {install_extra('local')}"


def model_choices() -> str:
    return (
        "The embedded model needs the `local` extra, which is not installed. Choose one of these:\n"
        f"  Install it (needs a C++ compiler):  {install_command()}\n"
        '  Use a model server of your own:     llmfun -p "TASK" --base-url http://localhost:8080/v1'
        " --model NAME\n"
        '  Use Ollama:                         llmfun -p "TASK" --model ollama:NAME\n'
        '  Use a provider:                     OPENAI_API_KEY=... llmfun -p "TASK" --model openai:NAME'
    )
