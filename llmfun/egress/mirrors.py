"""Reads the user's own package mirrors on the host, and words them for each package manager in a sandbox.

Only addresses are carried over, without their passwords. No file of a project is read.
"""

import configparser
import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import platformdirs

from llmfun import logs
from llmfun.config.resources import RESOURCES
from llmfun.config.yamlfile import read_text, read_yaml
from llmfun.errors import ConfigError

MARK = "Written by llmfun from your own settings."
_URL = re.compile(r"\bhttps?://")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_ADDRESSES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"),
    *("NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "GOPROXY"),
)
_GO_CHECKS = ("GOSUMDB", "GONOSUMDB")  # A private mirror's modules are unknown to the public checksums.
_WRONG_SHAPE = (ValueError, TypeError, AttributeError, KeyError, OSError)
# uv and Yarn read no other manager's settings.
_STAND_INS = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
    "YARN_NPM_REGISTRY_SERVER": "NPM_CONFIG_REGISTRY",
}


@dataclass
class Mirrors:
    variables: dict[str, str] = field(default_factory=dict)
    # By their path in HOME, for what no variable can say.
    files: dict[str, str] = field(default_factory=dict)
    urls: list[str] = field(default_factory=list)  # Those in the files.

    @property
    def all_urls(self) -> list[str]:
        return [*self.variables.values(), *self.urls]


def user_mirrors() -> Mirrors:
    mirrors, home = Mirrors(), Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    cargo = Path(os.environ.get("CARGO_HOME") or home / ".cargo")
    readers: dict[Path, Callable[[Path, Mirrors], None]] = {
        **dict.fromkeys((Path("/etc/pip.conf"), home / ".pip/pip.conf", home / ".config/pip/pip.conf"), _pip),
        platformdirs.user_config_path("pip") / "pip.conf": _pip,
        config / "uv/uv.toml": _uv,
        home / ".npmrc": _npm,
        home / ".yarnrc.yml": _yarn,
        platformdirs.user_config_path("go") / "env": _go,
        **dict.fromkeys((cargo / "config.toml", cargo / "config"), _cargo),
        home / ".m2/settings.xml": _maven,
    }
    for path, read in readers.items():
        try:
            if os.path.isfile(path):
                read(path, mirrors)
        except (ConfigError, configparser.Error, ElementTree.ParseError, *_WRONG_SHAPE):
            # The parser's own message could quote a password.
            logs.warning(f"{path} is malformed, so `packages` leaves out its mirrors.")
    mirrors.variables = _with_host_variables(mirrors.variables)
    return mirrors


def _with_host_variables(from_files: Mapping[str, str]) -> dict[str, str]:
    chosen = dict(from_files)
    for name in (*_ADDRESSES, *_GO_CHECKS):
        chosen[name] = os.environ.get(name) or os.environ.get(name.lower()) or chosen.get(name, "")
    for name, stand_in in _STAND_INS.items():
        chosen[name] = chosen[name] or chosen[stand_in]
    variables = {
        name: _CREDENTIALS.sub("", value)
        for name, value in chosen.items()
        if _URL.search(value) or (value and name in _GO_CHECKS)
    }
    if plain := re.match(r"http://([\w.-]+)", variables.get("YARN_NPM_REGISTRY_SERVER", "")):
        variables["YARN_UNSAFE_HTTP_WHITELIST"] = plain[1]
    return variables


def _pip(path: Path, mirrors: Mirrors) -> None:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(read_text(path))
    mirrors.variables |= {
        "PIP_" + key.upper().replace("-", "_"): " ".join(value.split())
        for section in ("global", "install")
        if parser.has_section(section)
        for key, value in parser.items(section)
        if key.replace("_", "-") in ("index-url", "extra-index-url")
    }


def _uv(path: Path, mirrors: Mirrors) -> None:
    settings = tomllib.loads(read_text(path))
    indexes = [index for index in settings.get("index", ()) if not index.get("explicit")]
    defaults = [index["url"] for index in indexes if index.get("default")] + [settings.get("index-url", "")]
    others = [index["url"] for index in indexes if not index.get("default")]
    extra = " ".join([*others, *settings.get("extra-index-url", ())])
    mirrors.variables |= {"UV_DEFAULT_INDEX": str(defaults[0]), "UV_EXTRA_INDEX_URL": extra}


def _npm(path: Path, mirrors: Mirrors) -> None:
    if found := re.findall(r"""^\s*registry\s*=\s*["']?([^\s"']+)""", read_text(path), re.MULTILINE):
        mirrors.variables["NPM_CONFIG_REGISTRY"] = found[-1]


def _yarn(path: Path, mirrors: Mirrors) -> None:
    settings: Any = read_yaml(path).data
    mirrors.variables["YARN_NPM_REGISTRY_SERVER"] = str(settings.get("npmRegistryServer", ""))


def _go(path: Path, mirrors: Mirrors) -> None:
    settings = re.findall(r"^(\w+)=(.*)$", read_text(path), re.MULTILINE)
    mirrors.variables |= {name: value for name, value in settings if name in ("GOPROXY", *_GO_CHECKS)}


def _cargo(path: Path, mirrors: Mirrors) -> None:
    settings = tomllib.loads(read_text(path))
    remote = {
        (table, name): (key, _CREDENTIALS.sub("", entry[key]))
        for table, key in (("source", "registry"), ("registries", "index"))
        for name, entry in settings.get(table, {}).items()
        if _URL.search(entry.get(key, ""))
    }
    tables = {place: {key: url} for place, (key, url) in remote.items()}
    names = {name for _, name in remote}
    for name, entry in settings.get("source", {}).items():
        if entry.get("replace-with") in names:  # A folder of vendored crates exists only on the host.
            tables.setdefault(("source", name), {})["replace-with"] = entry["replace-with"]
    lines = [
        f"{table}.{json.dumps(name)}.{key} = {json.dumps(value)}"
        for (table, name), entry in tables.items()
        for key, value in entry.items()
    ]
    if lines:
        mirrors.files[".cargo/config.toml"] = "\n".join([f"# {MARK}", *lines, ""])
        mirrors.urls += [url for _, url in remote.values()]


def _maven(path: Path, mirrors: Mirrors) -> None:
    def text(mirror: ElementTree.Element, name: str) -> str:
        written = mirror.findtext(f"{{*}}{name}", "").strip()
        if name != "url":
            return written
        return _CREDENTIALS.sub("", re.sub(r"\$\{env\.(\w+)}", lambda m: os.environ.get(m[1], m[0]), written))

    found = [
        {name: text(mirror, name) for name in ("id", "mirrorOf", "url")}
        for mirror in ElementTree.parse(path).iterfind("{*}mirrors/{*}mirror")
        if _URL.match(text(mirror, "url")) and text(mirror, "blocked") != "true"
    ]
    if not found:
        return
    entries = (
        "".join(f"<{name}>{escape(value, quote=False)}</{name}>" for name, value in each.items())
        for each in found
    )
    listed = "".join(f"<mirror>{entry}</mirror>\n" for entry in entries)
    mirrors.files[".m2/settings.xml"] = (
        f"<!-- {MARK} -->\n<settings><mirrors>\n{listed}</mirrors></settings>\n"
    )
    mirrors.urls += [each["url"] for each in found]

    script = (RESOURCES / "images" / "mirror.gradle").read_text()
    mirrors.files[".gradle/init.d/mirror.gradle"] = f"// {MARK}\n{script}"
    for each in reversed(found):  # The first that matches wins.
        of = {name.strip() for name in each["mirrorOf"].split(",")}
        if of & {"*", "external:*"}:
            mirrors.variables["LLMFUN_MIRROR_OF_ALL"] = each["url"]
        if of & {"*", "external:*", "central"} and "!central" not in of:
            mirrors.variables["LLMFUN_MIRROR_OF_CENTRAL"] = each["url"]
