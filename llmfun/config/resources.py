"""Where the shipped images, skills and configuration files are, and where llmfun keeps its own."""

from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folders inside the package; in a checkout they lie beside it.
RESOURCES = _PACKAGE / "resources" if (_PACKAGE / "resources").is_dir() else _PACKAGE.parent
RESOURCE_FOLDERS = ("config", "images", "skills")


def user_config_dir() -> Path:
    return platformdirs.user_config_path("llmfun")


def user_data_dir() -> Path:
    return platformdirs.user_data_path("llmfun")


def user_cache_dir() -> Path:
    return platformdirs.user_cache_path("llmfun")
