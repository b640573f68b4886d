"""A receipt's format, and how one is read. It is untrusted, so only what a check needs is taken from it."""

import base64
import json
import re
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from llmfun.check.tree import BaseTree
from llmfun.config.problems import first_problem
from llmfun.config.schema import Config
from llmfun.config.section import Section
from llmfun.errors import UsageError
from llmfun.project.paths import listed, shown
from llmfun.text import decode_document, paste_advice, shorten, without_repeats

FORMAT, VERSION = "llmfun-receipt", 1
MAX_RECEIPT_BYTES = 32 << 20
MAX_COMMAND_CHARACTERS = 16_384
MAX_NAMED = 100  # Of paths in a list that only explains, and of a flag's values.
_SHOWN_WIDTH = 300


def _runnable(command: str) -> str:
    if not command.strip() or re.search("[\0\ud800-\udfff]", command):
        raise ValueError("it is blank, or is not text")
    return command


_Names = Annotated[tuple[str, ...], Field(max_length=MAX_NAMED, fail_fast=True)]


class _Part(Section):
    model_config = ConfigDict(coerce_numbers_to_str=False)


class Base(_Part):
    commit: str | None = Field(None, pattern="^([0-9a-f]{40}|[0-9a-f]{64})$")
    tree: str = Field(pattern="^sha256:[0-9a-f]{64}$")
    files: int = 0
    uncommitted: _Names = ()
    left_out: int = 0  # Only a count, as the names of hidden files may be private.
    lfs_pointers: int = 0

    @classmethod
    def of(cls, tree: BaseTree) -> Self:
        return cls(
            commit=tree.commit,
            tree=tree.hash(),
            files=len(tree.files),
            uncommitted=tuple(map(shown, sorted(tree.uncommitted)[:MAX_NAMED])),
            left_out=len(tree.left_out),
            lfs_pointers=len(tree.lfs_pointers),
        )

    def differences(self, here: BaseTree) -> list[str]:
        """Returns sentences on why the project has another tree hash, each with its remedy."""
        found = []
        if self.commit and not here.commit:
            found.append(
                f"It was made on the commit {self.commit}, and this folder has none. Use a clone: without "
                "git, tracked files that are ignored or look secret are left out."
            )
        elif self.commit and here.commit and self.commit != here.commit:
            found.append(f"It was made on the commit {self.commit}, not {here.commit[:12]}. Check that out.")
        if here.commit and here.uncommitted:
            names = listed(sorted(here.uncommitted))
            found.append(f"This checkout has uncommitted changes to {names}. `git stash -u` sets them aside.")
        if self.commit and self.uncommitted:
            names = listed([shorten(path, _SHOWN_WIDTH) for path in self.uncommitted])
            found.append(f"It was made with uncommitted changes to {names}, which it does not carry.")
        if self.left_out != len(here.left_out):
            names = f" ({listed(sorted(here.left_out))})" if here.left_out else ""
            found.append(
                f"Tracked files that are left out: {self.left_out:,} there, {len(here.left_out):,} here"
                f"{names}. Compare workareaConfig.hide and maxFileMb, submodules and sparse checkouts."
            )
        if self.lfs_pointers != len(here.lfs_pointers):
            found.append(
                f"Git LFS files that are only pointers: {self.lfs_pointers:,} there, "
                f"{len(here.lfs_pointers):,} here. Run `git lfs pull` where there are more."
            )
        return found or [
            f"Names, modes or contents differ. It was made on {self.files:,} files, and here are "
            f"{len(here.files):,}."
        ]


class Patch(_Part):
    files: tuple[str, ...] = Field((), fail_fast=True)
    encoding: Literal["utf-8", "base64"]
    data: str

    @classmethod
    def of(cls, patch: bytes, files: list[str]) -> Self:
        names = tuple(map(shown, files))
        try:
            return cls(files=names, encoding="utf-8", data=patch.decode())
        except UnicodeDecodeError:
            return cls(files=names, encoding="base64", data=base64.b64encode(patch).decode())

    def content(self) -> bytes:
        return base64.b64decode(self.data, validate=True) if self.encoding == "base64" else self.data.encode()

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        self.content()
        return self


class Flags(_Part):
    """The flags that shaped the check, by their own names. They are only ever shown to the user."""

    env: str | None = None
    image: str | None = None
    setup: bool = False
    setup_command: _Names = ()
    package: _Names = ()
    service: _Names = ()
    protect: _Names = ()
    allow_test_changes: bool = False

    @classmethod
    def of(cls, config: Config) -> Self:
        sandbox, agent = config.sandbox_config, config.agent
        return cls(
            env=None if sandbox.image else sandbox.default_environment or None,
            image=sandbox.image or None,
            setup=bool(sandbox.setup),
            setup_command=sandbox.setup_commands[:MAX_NAMED],
            package=sandbox.packages[:MAX_NAMED],
            service=sandbox.services[:MAX_NAMED],
            protect=agent.protect[:MAX_NAMED],
            allow_test_changes=agent.allow_test_changes,
        )

    def beyond(self, own: "Flags") -> str:
        """Returns those that `own` lacks, as they would be typed."""
        ours = set(own._typed())
        return " ".join(shown(flag) for flag in self._typed() if flag not in ours)

    def _typed(self) -> list[str]:
        typed = []
        for name, given in self:
            flag = f"--{name.replace('_', '-')}"
            for value in filter(None, given if isinstance(given, tuple) else [given]):
                typed.append(flag if value is True else f"{flag} {shlex.quote(value[:_SHOWN_WIDTH])}")
        return typed


class _Check(_Part):
    command: Annotated[str, Field(max_length=MAX_COMMAND_CHARACTERS), AfterValidator(_runnable)]


class Receipt(_Part):
    """The parts that are read. The recorded outcome is not among them."""

    base: Base
    patch: Patch
    check: _Check
    flags: Flags = Field(default_factory=Flags)


def parse_receipt(data: bytes, path: Path) -> Receipt:
    """Raises `UsageError` for anything but a whole receipt of a known version."""
    if not (text := decode_document(data)).strip():
        raise UsageError(f"The receipt {path} is empty, as a run leaves it that ends early. Run that again.")
    try:
        document = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        advice = "For a patch, use --patch." if re.search("^--- ", text, re.M) else "Get a new copy."
        raise UsageError(
            f"The receipt {path} is not valid JSON: {error}. {paste_advice(text).strip() or advice}"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} is not a receipt. Name a file that `llmfun --check --receipt` wrote.")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise UsageError(f"The receipt {path} was written by a newer llmfun. Upgrade this one.")
    if isinstance(version, bool) or version != VERSION:
        raise UsageError(f"The receipt {path} is damaged: its version is not {VERSION}. Get a new copy.")
    try:
        return Receipt.model_validate(document)
    except ValidationError as error:
        where, problem = first_problem(error)
        raise UsageError(f"The receipt {path} is damaged at {where}: {problem}. Get a new copy.") from None
