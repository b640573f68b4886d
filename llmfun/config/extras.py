"""How to install one of llmfun's optional parts."""

import shlex
import shutil
import sys
from importlib.util import find_spec

from llmfun.config.resources import RESOURCES


def install_extra(name: str) -> str:
    """A command that installs into the Python that runs llmfun, from the checkout if it runs from one."""
    in_checkout = (RESOURCES / "pyproject.toml").is_file()
    target = ["-e", f"{RESOURCES}[{name}]"] if in_checkout else [f"llmfun[{name}]"]
    if find_spec("pip") is None and shutil.which("uv"):  # Environments made by uv have no pip of their own.
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *target])
    return shlex.join([sys.executable, "-m", "pip", "install", *target])
