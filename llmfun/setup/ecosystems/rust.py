"""Rust projects: Cargo's downloads are cached, and everything is compiled offline."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from llmfun.environments.environment import HOME
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.project.data import Data
from llmfun.setup.ecosystems.downloads import MAX_MANIFESTS, Declared, new_dependencies, through_cache
from llmfun.setup.ecosystems.folders import entering, in_each, project_folders
from llmfun.setup.ecosystems.versions import number_in, pinned
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import DependencyFetch, SetupPlan, Sourced

_MANIFEST = "Cargo.toml"
_FETCH = "CARGO_NET_OFFLINE=false cargo fetch"
_RESOLVE = "cargo fetch --offline"  # Writes Cargo.lock, if it is missing or lacks a new dependency.
_TABLES = ("dependencies", "dev-dependencies", "build-dependencies")
_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)
_FEATURE = re.compile(r"[\w+.-]{1,100}", re.ASCII)
_REQUIREMENT = re.compile(r"[\w .,*^~<>=+-]{1,100}", re.ASCII)


class Crate(NamedTuple):
    name: str
    requirement: str
    features: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.requirement}"


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    if any(each.value.name == "rust" for each in found.toolchains):  # It is part of a Python package.
        return SetupPlan()
    return in_each(files, (_MANIFEST,), _plan)


def _plan(files: ProjectFiles) -> SetupPlan:
    manifest = files.toml(_MANIFEST)
    variables = {"CARGO_NET_OFFLINE": "true"}
    if not re.search(r"(?m)^(?:\*\*)?/?target\b", files.text(".gitignore")):
        variables["CARGO_TARGET_DIR"] = f"{HOME}/.cache/cargo-target"
    test = (
        "cargo test --workspace"
        if "package" in manifest and manifest["workspace"]["members"]
        else "cargo test"
    )
    return SetupPlan(
        environments=(Sourced("c", _MANIFEST),),  # For its linker.
        toolchains=(rust_toolchain(files, _MANIFEST),),
        variables=tuple(Sourced(variable, _MANIFEST) for variable in variables.items()),
        install=(Sourced(_FETCH, files.first("Cargo.lock", _MANIFEST)),),
        build=() if "Cargo.lock" in files else (Sourced(_RESOLVE, _MANIFEST),),
        tests=(Sourced(test, _MANIFEST),),
        inputs=tuple(files.glob("**/Cargo.toml", "Cargo.lock", ".cargo/config*")),
    )


def rust_toolchain(files: ProjectFiles, crate: str) -> Sourced[ToolchainSpec]:
    manifest = files.toml(crate)
    path = files.first("rust-toolchain", "rust-toolchain.toml")
    text = files.text(path)
    channel = (files.toml(path)["toolchain"]["channel"].text if "[toolchain]" in text else text).strip()
    if channel.startswith(("nightly", "beta")):
        files.warn(path, f"{path} asks for a preview of Rust. Setup installs the newest stable one.")
    elif version := number_in(channel):
        return Sourced(ToolchainSpec("rust", version), path)
    if pin := pinned(files, (), "rust"):
        return Sourced(ToolchainSpec("rust", pin.value), pin.source)
    packages = (manifest["package"], manifest["workspace"]["package"])
    oldest = number_in(" ".join(package["rust-version"].text for package in packages))
    return Sourced(ToolchainSpec("rust", oldest and f">={oldest}"), crate)


def fetch(base: ProjectFiles, head: ProjectFiles) -> DependencyFetch | None:
    folders = project_folders(head, _MANIFEST)
    if not folders or not (crates := new_dependencies(base, head, _declared)):
        return None
    # Each has a package of its own, as one package cannot name the same crate twice.
    files = {_MANIFEST: '[workspace]\nmembers = ["wants-*"]\n'}
    for number, crate in enumerate(crates):
        files[f"wants-{number}/src/lib.rs"] = "\n"
        files[f"wants-{number}/{_MANIFEST}"] = (
            f'[package]\nname = "wants-{number}"\nversion = "0.0.0"\n[dependencies.{crate.name}]\n'
            f'version = "{crate.requirement}"\nfeatures = {json.dumps(crate.features)}\n'
        )
    return through_cache(
        crates, files, _FETCH, ".cargo/registry", [entering(each, _RESOLVE) for each in folders]
    )


def _declared(files: ProjectFiles) -> Declared[Crate]:
    declared: Declared[Crate] = Declared()
    paths = files.glob("**/Cargo.toml")[:MAX_MANIFESTS]
    shared = dict(pair for path in paths for pair in files.toml(path)["workspace"]["dependencies"].items())
    for path in paths:
        manifest = files.toml(path)
        switched_on = [
            text.replace("?", "") for _, needs in manifest["features"].items() for text in needs.texts
        ]
        for key, own in _dependencies(manifest):
            entry = shared.get(key, Data()) if "workspace" in own else own
            features = {*own["features"].texts, *entry["features"].texts}
            features.update(text.partition("/")[2] for text in switched_on if text.startswith(f"{key}/"))
            crate = Crate(
                entry["package"].text or key, entry.text or entry["version"].text, tuple(sorted(features))
            )
            if _is_valid(crate) and not any(source in entry for source in ("path", "git", "registry")):
                declared.named[crate] = path
            elif "path" not in entry:
                declared.unnamed[f"{key} = {entry.value}"] = path
    return declared


def _dependencies(manifest: Data) -> Iterator[tuple[str, Data]]:
    for section in (manifest, *(target for _, target in manifest["target"].items())):
        for table in _TABLES:
            yield from section[table].items()


def _is_valid(crate: Crate) -> bool:
    is_named = _NAME.fullmatch(crate.name) and _REQUIREMENT.fullmatch(crate.requirement)
    return bool(is_named) and all(map(_FEATURE.fullmatch, crate.features))
