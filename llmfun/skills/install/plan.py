"""Works out what `add`, `sync`, `update` and `remove` would change. Nothing here writes in the project."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.snapshot import EXECUTABLE, FILE, Edit, TreeEntry
from llmfun.environments.hosts import Rule, Target
from llmfun.errors import LlmfunError, UsageError
from llmfun.project.secrets import Withheld
from llmfun.safefs import locate
from llmfun.skills.files import SkillFile
from llmfun.skills.install.fetch import Query, Request, fetch
from llmfun.skills.install.installed import Change, Installed
from llmfun.skills.install.lock import Entry
from llmfun.skills.install.source import Source
from llmfun.skills.install.tree import MAX_ENTRIES, MAX_TOTAL_BYTES, FoundSkill

# The entries that one fetch serves, by their source and the commit to fetch.
Groups = dict[tuple[Source, str | None], list[Entry]]
_FORCE = "`--force` saves a copy, and goes ahead."


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # By name, with the reason.

    def include(self, installed: Installed, entry: Entry, skill: FoundSkill) -> None:
        self.changes.append(change := installed.change(entry, skill.files))
        self.notes += [f"{skill.name}: {note}" for note in skill.notes if change.writes]

    def refuse_edited(self, *, force: bool, whole: bool = False) -> None:
        """Takes edited skills out, unless `force`. With `whole`, one of them stops the rest too."""
        if not force and (edited := {c.entry.name: f"{c.edited} {_FORCE}" for c in self.changes if c.edited}):
            self.refused |= edited
            self.changes = [change for change in self.changes if not (whole or change.edited)]


def plan_sync(installed: Installed, names: list[str], *, force: bool) -> tuple[Plan, list[Entry]]:
    """Returns the plan for the pinned skills that are on the disk, and the entries that must be fetched."""
    plan, wanted = Plan(), []
    for entry in installed.lock.select(names):
        files = installed.files(entry)
        edits = files and installed.edits(entry, files)
        if files and not edits:
            plan.changes.append(installed.change(entry, files))
        elif edits and not force:
            plan.refused[entry.name] = f"{edits} {_FORCE}"
        else:
            wanted.append(entry)
    return plan, wanted


def find_skills(
    source: Source, names: Sequence[str], project: Path, allowed: Sequence[Rule], withheld: Withheld
) -> tuple[list[tuple[Entry, FoundSkill]], list[str]]:
    """Fetches a source that the user typed. Returns its skills, and notes for the user."""
    if source.kind == "local":
        source = replace(source, location=str(locate(Path(source.location), project)))
    elif not source.is_ssh:  # Typing a private host allows it.
        url = urlsplit(source.location)
        allowed = [*allowed, Rule.parse(Target.parse(url.netloc, 443).pattern)]
    query = Query(names=(*names, *filter(None, [source.skill])))
    try:
        fetched = fetch(Request(source, (query,), allowed=allowed), withheld)
        if isinstance(skills := fetched.answers[0], LlmfunError):
            raise skills
    except LlmfunError as error:
        raise type(error)(f"Cannot use {source}. {error}") from None
    found = [(Entry.of(skill, fetched.source, fetched.commit, project), skill) for skill in skills]
    notes = [f"Skipped: {reason}" for reason in fetched.skipped]
    if source.secret_query:
        notes.append("The address's parameters may be secret, so they are not kept, and `sync` goes without.")
    return found, notes


def plan_add(installed: Installed, found: Iterable[tuple[Entry, FoundSkill]]) -> Plan:
    plan = Plan()
    for entry, skill in found:
        earlier = installed.lock.get(entry.name)
        if installed.is_source_of(entry):  # Once it was pinned, `remove` would delete the only copy.
            plan.refused[entry.name] = "It already lies in the project's skills, so it needs no installing."
        else:
            plan.include(installed, entry.over(earlier) if earlier else entry, skill)
    return plan


def group_sources(entries: Iterable[Entry], plan: Plan, *, pinned: bool) -> Groups:
    """Groups a lock file's entries by what must be fetched. Those that may not be are refused in `plan`."""
    groups: Groups = {}
    for entry in entries:
        try:
            _ = entry.folder  # It is checked now, so that the user is not asked about what cannot be used.
            groups.setdefault((entry.source(), entry.commit if pinned else None), []).append(entry)
        except UsageError as error:
            plan.refused[entry.name] = str(error)
    return groups


def plan_locked(
    installed: Installed, groups: Groups, plan: Plan, allowed: Sequence[Rule], *, pinned: bool
) -> None:
    """Fetches a lock file's skills into `plan`: as they are pinned, or else as their refs have them now."""
    for (source, commit), entries in groups.items():
        queries = [Query(entry.folder, (entry.name,)) for entry in entries]
        try:
            sizes = [len(file.data) for change in plan.changes for file in (change.new or {}).values()]
            if sum(sizes) > MAX_TOTAL_BYTES or len(sizes) > MAX_ENTRIES:
                limit = f"{MAX_ENTRIES:,} files or {MAX_TOTAL_BYTES >> 20} MiB"
                raise UsageError(f"The other skills reached {limit}. Name this one alone.")
            fetched = fetch(Request(source, tuple(queries), commit, allowed))
        except LlmfunError as error:
            plan.refused |= {entry.name: f"Cannot use {source}. {error}" for entry in entries}
            continue
        for entry, answer in zip(entries, fetched.answers, strict=True):
            try:
                if isinstance(answer, LlmfunError):
                    raise UsageError(f"Cannot use {source}. {answer} If it has moved, add it again.")
                if pinned:
                    entry.check(answer[0])
                plan.include(
                    installed, entry if pinned else entry.pinning(answer[0], fetched.commit), answer[0]
                )
            except UsageError as error:
                plan.refused[entry.name] = str(error)


def file_diffs(change: Change) -> list[FileDiff]:
    contents: dict[bytes, bytes] = {}

    def tree_entry(file: SkillFile | None) -> TreeEntry | None:
        if file is None:
            return None
        contents[digest := hashlib.sha256(file.data).digest()] = file.data
        return TreeEntry(EXECUTABLE if file.executable else FILE, digest)

    old, new = change.old or {}, change.new or {}
    return [
        FileDiff(
            f"{change.entry.folder_name}/{path}".rstrip("/"),
            Edit(tree_entry(old.get(path)), tree_entry(new.get(path))),
            contents.__getitem__,
        )
        for path in sorted({*old, *new})
        if old.get(path) != new.get(path)
    ]
