"""Makes git in the workarea check a file out with exactly the bytes that it has in the user's checkout.

A checkout can be clean while its files differ from what git here would write: the host has filters, which
never go in, and git tolerates either line end. Each such file is *pinned*: both of its forms are stored, and
a small filter of ours swaps one for the other. LFS needs no pins, as its pointers can be worked out.
"""

import hashlib
import os
import shlex
import shutil
import stat
from collections.abc import Iterator, Sequence

from llmfun_worker.protocol import GIT_CLEAN, GIT_MODIFIED
from llmfun_worker.tree.git_command import OWN, GitCommand, join_records, split_records
from llmfun_worker.tree.git_index import (
    ASSUME_UNCHANGED,
    HOST_FILES,
    INCOMING,
    NEW_INDEX,
    SKIP_WORKTREE,
    HostEntry,
)

_LFS, _FALLBACK = "lfs", "llmfun"  # The fallback filter is for pinned files that have none of their own.
_PINS, _SCRIPT, _PLAIN = f"{OWN}/pins", f"{OWN}/filter.sh", f"{INCOMING}/plain"
_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
_FILTER = r"""# Usage: filter.sh GIT_DIR clean|smudge FILTER PATH
input=$(mktemp "$1/llmfun/input.XXXXXX") || exit
trap 'rm -f "$input"' EXIT
cat >"$input" || exit
stored() { echo "$1/lfs/objects/$(echo "$2" | sed 's,\(..\)\(..\).*,\1/\2/&,')"; }
if [ "$3" = lfs ]; then
    oid=$(head -c 1024 "$input" | tr -d '\000' | sed -n '1{/^version /!q;};s/^oid sha256:\([0-9a-f]*\)$/\1/p')
    if [ "$2" = smudge ]; then
        [ -n "$oid" ] && [ -f "$(stored "$1" "$oid")" ] && output=$(stored "$1" "$oid")
    elif [ -z "$oid" ] && [ -s "$input" ]; then
        oid=$(sha256sum <"$input" | cut -c -64) && output=$(stored "$1" "$oid") || exit
        mkdir -p "${output%/*}" && mv "$input" "$output" || exit
        echo "version https://git-lfs.github.com/spec/v1"
        printf 'oid sha256:%s\nsize %d\n' "$oid" $(wc -c <"$output")
        exit
    fi
else
    id=$(git hash-object --no-filters "$input") || exit
    for pin in "$1/llmfun/pins/$2/$3/any/$id" "$1/llmfun/pins/$2/$3/at/$4/$id"; do
        [ -f "$pin" ] && output=$pin
    done
fi
cat "${output:-$input}"
"""


def filter_settings(git: GitCommand, filters: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Installs our filter, and yields the settings that put it in the place of each of the host's."""
    git.write(_SCRIPT, _FILTER)
    for name, way in [
        (_FALLBACK, "smudge"),
        *((name, way) for name in filters for way in ("clean", "smudge")),
    ]:
        command = shlex.join(["sh", git.path(_SCRIPT), git.path(".git"), way, name])
        yield f"filter.{name}.{way}", command.replace("%", "%%") + " %f"
    if _LFS in filters:  # An image's own git-lfs takes precedence, and reads the same store.
        yield "lfs.skipDownloadErrors", "true"


def fallback_attributes(git: GitCommand) -> bytes:
    """Returns the line that turns on the fallback filter, if any file needs it: it slows down a checkout."""
    return b"* filter=%s\n" % _FALLBACK.encode() * os.path.isdir(git.path(f"{_PINS}/smudge/{_FALLBACK}"))


class Pins:
    def __init__(self, git: GitCommand, filters: Sequence[str], hash_name: str) -> None:
        self._git, self._filters, self._hash_name = git, filters, hash_name

    def add(self, entries: list[HostEntry], *, has_attributes: bool, prefers_crlf: tuple[bool, bool]) -> None:
        """Pins those of the entries that need it.

        `prefers_crlf` says whether the settings ask for CRLF in any file, and in files marked as text.
        """
        entries = [
            entry
            for entry in entries
            if stat.S_ISREG(entry.mode)
            and not entry.flags & SKIP_WORKTREE
            and (entry.state != GIT_MODIFIED or entry.flags & ASSUME_UNCHANGED)
        ]
        attributes = self._attributes(entries) if has_attributes and entries else {}
        doubtful, has_pins = [], bool(fallback_attributes(self._git))
        for entry, size in zip(entries, self._blob_sizes(entries), strict=True):
            own = attributes.get(entry.path, {})
            name = own["filter"] if own.get("filter") in self._filters else _FALLBACK
            if name == _LFS:
                self._store_in_lfs(entry)
                continue
            may_differ = (
                self._has_bare_newline(entry) if _gets_crlf(own, *prefers_crlf) else size != entry.size
            )
            is_special = name != _FALLBACK or entry.flags & ASSUME_UNCHANGED or "ident" in own
            # An earlier pin may no longer hold.
            if may_differ or is_special or (has_pins and self._has_pin(entry)):
                doubtful.append((entry, name))
        if doubtful:
            unfiltered = [
                word for name in (_FALLBACK, *self._filters) for word in ("-c", f"filter.{name}.smudge=")
            ]
            line = (
                *unfiltered,
                "checkout-index",
                "--force",
                f"--prefix={self._git.path(_PLAIN)}/",
                "-z",
                "--stdin",
            )
            self._git.run(*line, feed=join_records([entry.path for entry, _ in doubtful]), index=NEW_INDEX)
        for entry, name in doubtful:
            self._pin(entry, name)

    def _attributes(self, entries: list[HostEntry]) -> dict[bytes, dict[str, str]]:
        feed = join_records([entry.path for entry in entries])
        fields = split_records(
            self._git.run("check-attr", "--all", "-z", "--stdin", feed=feed, index=NEW_INDEX)
        )
        found: dict[bytes, dict[str, str]] = {}
        for path, key, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            found.setdefault(path, {})[os.fsdecode(key)] = os.fsdecode(value)
        return found

    def _blob_sizes(self, entries: list[HostEntry]) -> list[int]:
        feed = "".join(f"{entry.id}\n" for entry in entries).encode()
        output = (
            self._git.run("cat-file", "--buffer", "--batch-check=%(objectsize)", feed=feed) if feed else b""
        )
        return [int(line) if line.isdigit() else -1 for line in output.splitlines()]

    def _host_file(self, entry: HostEntry) -> str | None:
        for file in (self._git.path(f"{HOST_FILES}/{os.fsdecode(entry.path)}"), self._git.path(entry.path)):
            if os.path.lexists(file):
                return file if stat.S_ISREG(os.lstat(file).st_mode) else None
        return None

    def _host_bytes(self, entry: HostEntry) -> bytes | None:
        return self._git.read(file) if (file := self._host_file(entry)) else None

    def _has_pin(self, entry: HostEntry) -> bool:
        return os.path.isdir(self._git.path(f"{_PINS}/smudge/{_FALLBACK}/at/{os.fsdecode(entry.path)}"))

    def _has_bare_newline(self, entry: HostEntry) -> bool:
        data = self._host_bytes(entry) or b""
        return data.count(b"\n") != data.count(b"\r\n") and b"\0" not in data[:8000]

    def _store_in_lfs(self, entry: HostEntry) -> None:
        if not (source := self._host_file(entry)):
            return
        with open(source, "rb") as file:
            if file.read(len(_POINTER)) == _POINTER:
                return
            file.seek(0)
            oid = hashlib.file_digest(file, "sha256").hexdigest()
        if not os.path.exists(stored := self._git.path(f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}")):
            os.makedirs(os.path.dirname(stored), exist_ok=True)
            os.replace(shutil.copyfile(source, f"{stored}.new"), stored)

    def _pin(self, entry: HostEntry, name: str) -> None:
        path = os.fsdecode(entry.path)
        plain, working = self._git.read(f"{_PLAIN}/{path}"), self._host_bytes(entry)
        if working is None:
            return
        pin = f"{_PINS}/smudge/{name}/at/{path}/{self._id(plain)}"
        # Without the word of the host's git, only a filter or line ends can explain a difference.
        explained = entry.state == GIT_CLEAN or entry.flags & ASSUME_UNCHANGED or name != _FALLBACK
        if plain == working or not (
            explained or plain.replace(b"\r\n", b"\n") == working.replace(b"\r\n", b"\n")
        ):
            self._git.remove(pin)
            return
        self._git.write(pin, working)
        if name != _FALLBACK:  # These go by contents alone, so that they hold for a file that was moved.
            self._git.write(f"{_PINS}/smudge/{name}/any/{self._id(plain)}", working)
            self._git.write(f"{_PINS}/clean/{name}/any/{self._id(working)}", plain)

    def _id(self, data: bytes) -> str:
        return hashlib.new(
            self._hash_name, b"blob %d\0" % len(data) + data, usedforsecurity=False
        ).hexdigest()


def _gets_crlf(attributes: dict[str, str], in_any_file: bool, in_text: bool) -> bool:
    if attributes.get("text") == "unset":
        return False
    if "eol" in attributes:
        return attributes["eol"] == "crlf"
    return in_any_file or (in_text and "text" in attributes)
