"""Turns a revision, as people write it for git, into a commit. What a clone lacks gets a fetch command.

Git lets a tag win over a branch of the same name. Here a name that could mean two commits is refused,
since whoever opens a pull request chooses the name of its branch.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmfun.errors import UsageError
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.git.commits import raw_id, read_commit, tagged_id
from llmfun.project.git.files import UnreadableGit, read_git_file
from llmfun.project.git.merge_base import HistoryCutOff, best_common_commit
from llmfun.project.git.refs import MAX_BYTES, is_ref_name
from llmfun.project.git.store import COMMIT, TAG, Deadline, MissingObject, ObjectReader
from llmfun.project.paths import listed, shown

_MAX_LENGTH = 1000
_MAX_NESTED_TAGS = 20
_STEP = re.compile(r"\^\{(?:commit)?\}|([~^])([0-9]{0,9})")
_REVISION = re.compile(rf"(?P<name>[^~^]+)(?P<steps>(?:{_STEP.pattern})*+)")
_DIGITS = re.compile("[0-9a-fA-F]{4,64}")
_HEADS = ("HEAD", "FETCH_HEAD", "ORIG_HEAD", "MERGE_HEAD")
_USUAL_BRANCHES = ("main", "master", "trunk", "develop")


def checkout_for(root: Path, purpose: str) -> Checkout:
    """Returns the checkout around a project, or raises `UsageError`. `purpose` is what needs one."""
    if not (checkout := enclosing_checkout(root)):
        raise UsageError(f"{purpose} needs a git checkout, and {root} is not in one. Clone it with git.")
    return checkout


def resolve_commit(checkout: Checkout, ref: str, *, as_base: bool = False) -> str:
    """Returns the id of the commit that `ref` names, or raises `UsageError`.

    `as_base` means that the commit is trusted more than HEAD, so a name that HEAD's author could have
    given to their own branch is refused.
    """
    with reading(checkout) as reader:
        return _Revisions(checkout, reader, as_base).resolve(ref).hex()


def merge_base(checkout: Checkout, ref: str, head: str = "HEAD") -> str:
    """Returns the id of the commit at which `head` left `ref`, or raises `UsageError`."""
    tips = resolve_commit(checkout, ref, as_base=True), resolve_commit(checkout, head)
    both = f"{shown(ref)} and {shown(head[:12] if head == tips[1] else head)}"
    with reading(checkout) as reader:
        try:
            shallow = set(map(bytes.fromhex, checkout.shallow()))
            found = best_common_commit(reader, shallow, *map(bytes.fromhex, tips))
        except HistoryCutOff:
            raise UsageError(
                f"Cannot tell where {both} parted, because this clone is shallow. "
                f"Fetch their history with `{_fetch(checkout, *tips)}`."
            ) from None
    if not found:
        raise UsageError(f"{both} have no commit in common. Name the branch that this work started from.")
    return found.hex()


def peeled(reader: ObjectReader, name: bytes) -> bytes | None:
    """Follows annotated tags. Returns None if they do not end at a commit."""
    for _ in range(_MAX_NESTED_TAGS):
        kind, data = reader.read(name)
        if kind != TAG or not (tagged := tagged_id(reader, data)):
            return name if kind == COMMIT else None
        name = tagged
    raise UnreadableGit(f"it has a tag that is more than {_MAX_NESTED_TAGS} tags deep")


def submodule_with(folder: Path, commit: bytes) -> Checkout | None:
    """Returns the checkout in a submodule's folder, or None if there is none or it lacks the commit."""
    is_there = os.path.lexists(folder / ".git") and os.path.realpath(folder) == str(folder)
    if not (is_there and (checkout := checkout_at(folder))):
        return None
    with reading(checkout) as reader:
        return checkout if len(commit) == reader.id_bytes and commit in reader else None


@contextmanager
def reading(checkout: Checkout, commit: str | None = None, seconds: float = 60) -> Iterator[ObjectReader]:
    """Opens the objects, and says how to get one that is missing. `commit` is what will be read."""
    try:
        with ObjectReader(checkout.common_dir, checkout.id_bytes(), Deadline(seconds)) as reader:
            yield reader
    except MissingObject as error:
        if os.path.lexists(checkout.common_dir / "objects/info/alternates"):
            raise UsageError(
                f"The clone {checkout.root} borrows objects from another repository, which llmfun does not "
                "read. Copy them in with `git repack -a -d`."
            ) from error
        config = checkout.config()
        promisors = [name for name in _remotes(checkout) if config.flag(f"remote.{name}.promisor")]
        if not (commit and promisors):
            raise
        command = shlex.join(["git", "fetch", "--refetch", "--no-filter", promisors[0], commit])
        raise UsageError(
            f"This partial clone lacks files of the commit {commit[:12]}. Fetch them with `{command}`."
        ) from error


class _Revisions:
    def __init__(self, checkout: Checkout, reader: ObjectReader, as_base: bool) -> None:
        self._checkout, self._reader, self._as_base = checkout, reader, as_base
        self._refs, self._remotes = checkout.refs(), _remotes(checkout)

    def resolve(self, ref: str) -> bytes:
        found = _REVISION.fullmatch(ref.strip()) if len(ref) <= _MAX_LENGTH else None
        if not found or found["name"].startswith("-") or not is_ref_name(f"refs/{found['name']}"):
            raise UsageError(
                f"'{shown(ref[:100])}' is not a revision that llmfun reads. Give one branch, tag or commit "
                "id, such as origin/main, v1.2 or HEAD~2."
            )
        commit = self._named("HEAD" if found["name"] == "@" else found["name"])
        for sign, digits in _STEP.findall(found["steps"]):
            number = int(digits or 1) if sign else 0
            if number:
                commit = self._ancestor(commit, *((number, 1) if sign == "~" else (1, number)), ref)
        return commit

    def _ancestor(self, commit: bytes, generations: int, parent: int, ref: str) -> bytes:
        shallow, seen = self._checkout.shallow(), set[bytes]()
        for _ in range(generations):
            if commit in seen:
                raise UnreadableGit(f"its commit {commit.hex()[:12]} is its own ancestor")
            seen.add(commit)
            if len(parents := read_commit(self._reader, commit).parents) < parent:
                raise UsageError(
                    f"{shown(ref)} does not exist, because {commit.hex()[:12]} has no such parent. "
                    "See `git log --graph`."
                )
            if commit.hex() in shallow:
                raise UsageError(
                    f"This clone is too shallow to have {shown(ref)}. "
                    f"Fetch its history with `{_fetch(self._checkout, commit.hex())}`."
                )
            commit = parents[parent - 1]
        return commit

    def _named(self, name: str) -> bytes:
        meanings = self._meanings(name)
        if not meanings:
            raise UsageError(self._lacking(name))
        commits = {peeled(self._reader, each) for each in meanings.values()}
        if len(commits) > 1:
            raise UsageError(
                f"{shown(name)} is ambiguous, because it can mean {listed(sorted(meanings))}. "
                "Write the one that you mean in full."
            )
        if not (commit := commits.pop()):
            raise UsageError(f"{shown(name)} is not a commit. Give a branch, or a commit's tag or id.")
        if self._is_lookalike(name, meanings, commit):
            raise UsageError(
                f"{shown(name)} matches only {listed(sorted(meanings))}, which may have come with the work "
                f"that is checked out. Write that in full if you mean it. {self._remote_branch(name)}"
            )
        return commit

    def _meanings(self, name: str) -> dict[str, bytes]:
        """Returns each object that the name can stand for, by its unambiguous name."""
        reader, digits = self._reader, name.lower() if _DIGITS.fullmatch(name) else ""
        if len(digits) == 2 * reader.id_bytes:
            return {digits: whole} if (whole := bytes.fromhex(digits)) in reader else {}
        if name in ("FETCH_HEAD", "MERGE_HEAD"):  # These are files even beside reftables, with many lines.
            first = re.match(rb"[0-9a-f]{40,64}", read_git_file(self._checkout.git_dir, name, MAX_BYTES))
            return {name: raw_id(reader, first[0].decode())} if first else {}
        names = [name]
        if name not in _HEADS and not name.startswith("refs/"):
            names = [f"refs/{kind}{name}" for kind in ("", "tags/", "heads/", "remotes/")]
            names.append(f"refs/remotes/{name}/HEAD")
            if self._remotes and not self._refs.resolve(f"refs/heads/{name}"):
                names.append(f"refs/remotes/{self._remotes[0]}/{name}")
        found = {each: raw_id(reader, value) for each in names if (value := self._refs.resolve(each))}
        objects = reader.starting_with(digits) if digits else ()
        return found | {each.hex(): each for each in objects if peeled(reader, each)}

    def _is_lookalike(self, name: str, meanings: dict[str, bytes], commit: bytes) -> bool:
        """Returns True if a local branch or tag is all that answers to what reads as something else."""
        branch, tag = f"refs/heads/{name}", f"refs/tags/{name}"
        if not meanings.keys() <= {branch, tag}:
            return False
        if self._split(name)[1] != name or (name in _USUAL_BRANCHES and branch not in meanings):
            return True
        if not (self._as_base and self._remotes):
            return False
        if len(name) >= 7 and _DIGITS.fullmatch(name):
            return not commit.hex().startswith(name.lower())
        remote = self._refs.resolve(f"refs/remotes/{self._remotes[0]}/{name}")
        return branch in meanings and commit.hex() == self._checkout.head() != remote

    def _split(self, name: str) -> tuple[str, str]:
        """Returns the remote and the branch that a name stands for, with or without the remote's name."""
        bare = name.removeprefix("refs/").removeprefix("remotes/")
        for remote in self._remotes:
            if bare.startswith(f"{remote}/"):
                return remote, bare.removeprefix(f"{remote}/")
        return next(iter(self._remotes), "origin"), name

    def _remote_branch(self, name: str) -> str:
        remote, branch = self._split(name)
        if self._refs.resolve(full := f"refs/remotes/{remote}/{branch}"):
            return f"The remote's branch is {shown(full)}."
        command = _fetch(self._checkout, f"+refs/heads/{branch}:{full}", remote=remote)
        return f"For the remote's branch, run `{command}` and give {shown(full)}."

    def _lacking(self, name: str) -> str:
        lacks = f"The checkout {self._checkout.root} has no {shown(name)}."
        if name == "HEAD":
            return f"The checkout {self._checkout.root} has no commit yet. Make one first."
        if name in _HEADS or not self._remotes:
            return f"{lacks} `git branch --all` and `git tag` list what it has."
        remote, branch = self._split(name)
        as_branch = f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}"
        if branch == "HEAD" or name in self._remotes:
            return f"{lacks} Name the branch itself, such as {shown(remote)}/main."
        if len(name) == 2 * self._reader.id_bytes and _DIGITS.fullmatch(name):
            wanted = name.lower()
        elif len(name) >= 7 and _DIGITS.fullmatch(name):
            wanted = f"+refs/heads/*:refs/remotes/{remote}/*"
        elif branch != name or name in _USUAL_BRANCHES:
            wanted = as_branch
        elif name.startswith("refs/"):
            wanted = f"+{name}:{name}"
        else:
            return (
                f"{lacks} Fetch a branch of that name with `{_fetch(self._checkout, as_branch)}`, "
                f"or a tag with `{_fetch(self._checkout, 'tag', name)}`."
            )
        return f"{lacks} Fetch it with `{_fetch(self._checkout, wanted, remote=remote)}`."


def _remotes(checkout: Checkout) -> list[str]:
    """Returns the remotes' names, origin first. One that would read as an option is left out."""
    names = checkout.config().untrusted().subsections("remote")
    usable = (name for name in names if is_ref_name(f"refs/{name}") and not name.startswith("-"))
    return sorted(usable, key=lambda name: name != "origin")


def _fetch(checkout: Checkout, *wanted: str, remote: str | None = None) -> str:
    """Returns a command that also ends the clone's shallowness, so that one fetch is always enough."""
    remote = remote or next(iter(_remotes(checkout)), "origin")
    return shown(shlex.join(["git", "fetch", *["--unshallow"] * bool(checkout.shallow()), remote, *wanted]))
