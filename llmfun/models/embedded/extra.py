"""Whether the `local` extra is installed, and what to tell a user who lacks it."""

import shlex
import sys
from importlib.util import find_spec

from llmfun.config.resources import RESOURCES


def is_installed() -> bool:
    return all(find_spec(module) for module in ("llama_cpp", "gguf", "huggingface_hub"))


def install_command() -> str:
    """Installs into the Python that runs llmfun, from the checkout if it runs from one."""
    in_checkout = (RESOURCES / "pyproject.toml").is_file()
    target = ["-e", f"{RESOURCES}[local]"] if in_checkout else ["llmfun[local]"]
    if find_spec("pip") is None and find_spec("ensurepip") is not None:
        python = shlex.quote(sys.executable)
        return f"{python} -m ensurepip && {python} -m pip install {shlex.join(target)}"
    return shlex.join([sys.executable, "-m", "pip", "install", *target])


def model_choices() -> str:
    return (
        "The embedded model needs the `local` extra, which is not installed. Choose one of these:\n"
        f"  Install it (needs a C++ compiler):  {install_command()}\n"
        '  Use a model server of your own:     llmfun -p "TASK" --base-url http://localhost:8080/v1'
        " --model NAME\n"
        '  Use Ollama:                         llmfun -p "TASK" --model ollama:NAME\n'
        '  Use a provider:                     OPENAI_API_KEY=... llmfun -p "TASK" --model openai:NAME'
    )
