"""Where llmfun's shipped files and its own folders are, and how to install an optional part."""

import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent
# In a wheel, the resource folders are inside the package; in a checkout they are beside it.
RESOURCES = _PACKAGE / "resources" if (_PACKAGE / "resources").is_dir() else _PACKAGE.parent
RESOURCE_FOLDERS = ("config", "images", "skills")


def user_config_dir() -> Path:
    return platformdirs.user_config_path("llmfun")


def user_data_dir() -> Path:
    return platformdirs.user_data_path("llmfun")


def user_cache_dir() -> Path:
    return platformdirs.user_cache_path("llmfun")


def install_extra(name: str) -> str:
    """Returns the command that installs an extra into this Python, from the checkout if there is one."""
    in_checkout = (RESOURCES / "pyproject.toml").is_file()
    target = ["-e", f"{RESOURCES}[{name}]"] if in_checkout else [f"llmfun[{name}]"]
    return pip_install(*target)


def pip_install(*arguments: str) -> str:
    """Returns a `pip install` command for this Python."""
    if find_spec("pip") is None and shutil.which("uv"):  # Environments made by uv have no pip of their own.
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
