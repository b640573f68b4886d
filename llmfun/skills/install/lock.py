"""Reads and writes skills-lock.json, in the format of the `skills` tool, with two more keys per skill."""

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from llmfun.errors import ConfigError, UnsafeFile, UsageError
from llmfun.project.paths import listed, shown
from llmfun.safefs import MAX_FILE_BYTES, read_regular
from llmfun.skills.files import SkillFile
from llmfun.skills.install.hashes import Files, computed_hash, content_hash
from llmfun.skills.install.source import GITHUB, GITLAB, Source, parse_remote, plain_path
from llmfun.skills.install.tree import FoundSkill
from llmfun.skills.skill import slug
from llmfun.text import decode_document, paste_advice, size_of, storable

LOCK_FILE = "skills-lock.json"
MAX_ENTRIES = 1000
EDITED = "Its folder holds edits, or files that were not installed."
_VERSION = 1
_KEYS = ("source", "sourceUrl", "ref", "sourceType", "skillPath", "computedHash", "commit", "contentHash")
_REMOTE_TYPES = ("github", "gitlab", "git", "download")


@dataclass(frozen=True)
class Entry:
    """One skill of a lock file. It may be a stranger's, so each value is checked where it is used."""

    name: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, skill: FoundSkill, source: Source, commit: str | None, project: Path) -> "Entry":
        where = {"source": source.location, "sourceUrl": source.location, "sourceType": source.kind}
        if source.kind == "local":
            path = os.path.relpath(source.location, project)
            where = {
                "source": path if path.split("/")[0] in (".", "..") else f"./{path}",
                "sourceType": "local",
            }
        elif source.kind == "git" and source.location.startswith(GITHUB):
            where = {"source": source.location[len(GITHUB) :].removesuffix(".git"), "sourceType": "github"}
        elif source.kind == "git" and source.location.startswith(GITLAB):
            where["sourceType"] = "gitlab"
        return cls(skill.name, {**where, "ref": source.ref}).pinning(skill, commit)

    def pinning(self, skill: FoundSkill, commit: str | None) -> "Entry":
        """Returns this entry with the pins of another version."""
        pins = {"computedHash": skill.computed_hash, "contentHash": content_hash(skill.files)}
        fields = {**self.fields, "skillPath": skill.path, "commit": commit, **pins}
        known = {key: fields[key] for key in _KEYS if fields.get(key) is not None}
        return replace(self, fields=known | _unknown(fields))

    def over(self, earlier: "Entry") -> "Entry":
        """Returns this entry under the name of an earlier one, with the keys that other tools gave that."""
        return Entry(earlier.name, self.fields | _unknown(earlier.fields))

    @property
    def folder_name(self) -> str:
        """The name of its folder, as the `skills` tool makes it from a name such as `My Skill`."""
        return re.sub(r"[^\w.]+", "-", self.name.lower()).strip(".-")

    @property
    def is_remote(self) -> bool:
        return self._text("sourceType") in _REMOTE_TYPES

    @property
    def folder(self) -> str:
        """Its folder in the source. Old lock files have none, and then the whole source is searched."""
        return plain_path(self._text("skillPath"))

    @property
    def commit(self) -> str | None:
        commit = self._text("commit").lower()
        if commit and not re.fullmatch("[0-9a-f]{40}", commit):
            raise UsageError("Its commit is not 40 hexadecimal digits. Add the skill again.")
        return commit or None

    def source(self) -> Source:
        """Returns where to fetch it without credentials. Raises `UsageError` for all that is not a server."""
        kind, address = self._text("sourceType"), self._text("sourceUrl") or self._text("source")
        again = "If you trust that source, give it to `llmfun skills add`."
        if not self.is_remote:
            what = "a local path" if kind == "local" else f"of the type {shown(kind[:40]) or 'none'}"
            raise UsageError(f"Its source is {what}, and a lock file may name only servers. {again}")
        if kind != "github" and ":" not in address:
            raise UsageError(f"Its source is a local path, or names no server. {again}")
        source = parse_remote(address).anonymous()
        if len(ref := self._text("ref")) > 255:
            raise UsageError("Its ref is longer than 255 characters. Add the skill again.")
        if path := self._text("skillPath"):  # It starts at the root, whatever the address says.
            source = replace(source, path="")
        whole = source.ref_has_path and not (ref and path)
        return source if whole else replace(source, ref=ref or source.ref, ref_has_path=False)

    def pins(self, files: Files) -> bool:
        """Returns True if these installed files are the ones that the entry pins."""
        if pinned := self._text("contentHash").lower():
            return pinned == content_hash(files)
        return self._text("computedHash").lower() == computed_hash(files)

    def difference(self, files: Files) -> str:
        """Says how installed files differ from the pin, which a checkout on Windows may have caused."""
        with_lf = {
            path: file if b"\0" in file.data else SkillFile(file.data.replace(b"\r\n", b"\n"))
            for path, file in files.items()
        }
        if (pinned := self._text("computedHash").lower()) == computed_hash(files):
            return "Its executable bits differ from the pin."
        if pinned == computed_hash(with_lf):
            return (
                "Its line ends have become CRLF. `.agents/skills/** -text` in .gitattributes prevents that."
            )
        return EDITED

    def check(self, skill: FoundSkill) -> None:
        """Raises `UsageError` unless the entry's hashes cover all of a fetched skill, and match it."""
        ours, theirs = self._text("contentHash").lower(), self._text("computedHash").lower()
        advice = f"`llmfun skills update {self.folder_name}` shows what the source has, and pins it."
        if not ours and (skill.has_links or not theirs):
            raise UsageError(f"{LOCK_FILE} has no hash that covers all of its files. {advice}")
        if ours not in ("", content_hash(skill.files)) or theirs not in ("", skill.computed_hash):
            raise UsageError(f"Its content differs from the hash in {LOCK_FILE}. {advice}")

    def _text(self, key: str) -> str:
        value = self.fields.get(key)
        # JSON can spell half of a surrogate pair, which no path or address can hold.
        return storable(value.strip()) if isinstance(value, str) else ""


class Lock:
    """A project's lock file. Entries and keys that llmfun does not know are written back as they were."""

    def __init__(self, project: Path) -> None:
        self.path = project / LOCK_FILE
        self.saved = self.read()
        self._document = self._parse(decode_document(self.saved or b""))
        self._entries: dict[str, Entry] = {}
        for name, fields in self._document["skills"].items():
            entry = Entry(name, fields)
            is_name = slug(entry.folder_name) == slug(name) != "" and size_of(name) <= 200
            if not (is_name and isinstance(fields, dict)):
                raise self._damaged(
                    f'"{shown(name[:200])}" is not a skill\'s name with an object as its value.'
                )
            if (other := self._entries.setdefault(slug(name), entry)) is not entry:
                raise self._damaged(f"{shown(other.name)} and {shown(name)} are the same skill. Remove one.")

    def read(self) -> bytes | None:
        if self.path.is_symlink():
            raise ConfigError(f"{self.path} is a link, so it was not used. Put the file itself there.")
        try:
            return read_regular(self.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ConfigError(f"{self.path} cannot be read: {error.strerror}.") from None
        except UnsafeFile as error:
            raise ConfigError(str(error)) from None

    def get(self, name: str) -> Entry | None:
        return self._entries.get(slug(name))

    def select(self, names: list[str]) -> list[Entry]:
        """Returns the named entries, or all of them for no names."""
        if missing := [name for name in names if not self.get(name)]:
            has = f"It has {listed(sorted(self._entries), 40)}." if self._entries else "It has no skills."
            raise UsageError(f"{listed(missing)} is not in {self.path}. {has}")
        return [self._entries[name] for name in dict.fromkeys(map(slug, names)) or sorted(self._entries)]

    def with_entries(self, changed: dict[str, Entry | None]) -> bytes | None:
        """Returns the file with these entries replaced (None removes one), or None if it is the same."""
        skills = self._document["skills"] | {name: entry and entry.fields for name, entry in changed.items()}
        skills = {name: skills[name] for name in sorted(skills) if skills[name] is not None}
        if skills == self._document["skills"]:
            return None
        text = json.dumps(self._document | {"skills": skills}, indent=2, ensure_ascii=False)
        data = f"{text}\n".encode(errors="backslashreplace")
        if len(skills) > MAX_ENTRIES or len(data) > MAX_FILE_BYTES:
            limit = f"{MAX_ENTRIES:,} skills or {MAX_FILE_BYTES >> 20} MiB"
            raise UsageError(f"{self.path} would pass its limit of {limit}. Remove some skills first.")
        return data

    def _parse(self, text: str) -> dict[str, Any]:
        if not text.strip():
            return {"version": _VERSION, "skills": {}}
        try:
            document = json.loads(text, object_pairs_hook=self._object)
        except (ValueError, RecursionError) as error:
            if re.search("^<{7}", text, re.MULTILINE):
                raise self._damaged("It has a merge conflict. Keep the entries of both sides.") from None
            raise self._damaged(f"It is not JSON: {error}.{paste_advice(text)}") from None
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int | float) and version > _VERSION:
            raise ConfigError(
                f"{self.path} has version {version}, and llmfun knows {_VERSION}. Upgrade llmfun."
            )
        if version != _VERSION or not isinstance(document.get("skills"), dict):
            raise self._damaged('It needs "version": 1, and an object named "skills".')
        if len(document["skills"]) > MAX_ENTRIES:
            raise self._damaged(f"It has more than {MAX_ENTRIES:,} skills.")
        return dict(document)

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Refuses a repeated key, of which a reviewer might read one value while the other is used."""
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if fields.setdefault(key, value) != value:
                raise self._damaged(f'It has "{shown(key[:200])}" twice, with different values. Remove one.')
        return fields

    def _damaged(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.path} cannot be used, and was left as it is. {problem}")


def _unknown(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _KEYS}
