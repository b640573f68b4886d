"""What `packages` stands for: the registries named by the user or by the image's package managers."""

import configparser
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs
import structlog

from llmfun.config.resources import RESOURCES
from llmfun.environments.environment import ContainerOptions, Environment
from llmfun.environments.hosts import Rule, Target
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.launcher import Launcher

_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY")
_URL = re.compile(r"\b(https?)://(?:[^/\s]*@)?([\w.:\[\]-]+)")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_MAX_REGISTRIES = 32
_PROBE_SECONDS = 120


def user_registries() -> dict[str, str]:
    """Returns the variables that point a container at the user's own registries, without passwords."""
    chosen = _pip_settings() | _npm_settings()
    for name in _VARIABLES:
        chosen[name] = os.environ.get(name) or os.environ.get(name.lower()) or chosen.get(name, "")
    return {name: _CREDENTIALS.sub("", urls) for name, urls in chosen.items() if _URL.search(urls)}


async def image_registries(environment: Environment, launcher: Launcher) -> list[Rule]:
    """Returns rules for the image's registries, read in a new container that no project has touched."""
    workarea = WorkareaId("registries", os.urandom(4).hex(), throwaway=True)
    try:
        sandbox = await launcher.open(_pristine(environment), workarea)
        script = (RESOURCES / "images" / "registries.sh").read_text()
        return registry_rules([(await sandbox.run(Command(script, _PROBE_SECONDS, 1 << 16))).stdout])
    finally:
        await launcher.close()


def registry_rules(texts: Iterable[str]) -> list[Rule]:
    """Returns one rule for the host and port of each URL."""
    rules = []
    for scheme, authority in _URL.findall(" ".join(texts)):
        with suppress(ValueError):  # Skip a URL whose host is invalid.
            rules.append(Rule.parse(Target.parse(authority, 443 if scheme == "https" else 80).authority))
    return list(dict.fromkeys(rules))[:_MAX_REGISTRIES]


def _pristine(environment: Environment) -> Environment:
    kept = ("tag", "image", "backend", "variables", "packages", "dockerfile")
    options = ContainerOptions(runtime=environment.options.runtime)
    return Environment(**{name: getattr(environment, name) for name in kept}, options=options)


def _pip_settings() -> dict[str, str]:
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"]
    files.append(platformdirs.user_config_path("pip") / "pip.conf")
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(files, encoding="utf-8")
    except (configparser.Error, UnicodeError):
        structlog.get_logger().warning("Your pip.conf is malformed, so `packages` leaves out its indexes.")
        return {}
    return {
        "PIP_" + key.upper().replace("-", "_"): " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
        if key.replace("_", "-") in ("index-url", "extra-index-url")
    }


def _npm_settings() -> dict[str, str]:
    path = Path.home() / ".npmrc"
    text = path.read_text(errors="replace") if os.access(path, os.R_OK) and path.is_file() else ""
    found = re.findall(r"""^\s*registry\s*=\s*["']?([^\s"']+)""", text, re.MULTILINE)
    return {"NPM_CONFIG_REGISTRY": found[-1]} if found else {}
