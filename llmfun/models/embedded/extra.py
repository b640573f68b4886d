"""Whether the `local` extra is installed, and what to tell a user who lacks it."""

import shlex
import shutil
import sys
from importlib.util import find_spec

from llmfun.config.resources import RESOURCES


def is_installed() -> bool:
    return all(find_spec(module) for module in ("llama_cpp", "gguf", "huggingface_hub"))


def install_command() -> str:
    """Installs into the Python that runs llmfun, from the checkout if it runs from one."""
    in_checkout = (RESOURCES / "pyproject.toml").is_file()
    target = ["-e", f"{RESOURCES}[local]"] if in_checkout else ["llmfun[local]"]
    lean_build = shlex.quote(
        f"-DCMAKE_PROJECT_llama_cpp_INCLUDE={RESOURCES / 'config' / 'llama-build.cmake'}"
    )
    # Environments made by uv have no pip of their own.
    installer = [sys.executable, "-m", "pip", "install"]
    if find_spec("pip") is None and shutil.which("uv"):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return f"CMAKE_ARGS={shlex.quote(lean_build)} {shlex.join([*installer, *target])}"


def model_choices() -> str:
    return (
        "The embedded model needs the `local` extra, which is not installed. Choose one of these:\n"
        f"  Install it (needs a C++ compiler):  {install_command()}\n"
        '  Use a model server of your own:     llmfun -p "TASK" --base-url http://localhost:8080/v1'
        " --model NAME\n"
        '  Use Ollama:                         llmfun -p "TASK" --model ollama:NAME\n'
        '  Use a provider:                     OPENAI_API_KEY=... llmfun -p "TASK" --model openai:NAME'
    )
