"""Turns edits into git's trees for a new branch, and refuses those that cannot go on top of HEAD."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from llmfun.changes.blobs import BlobStore, data_of
from llmfun.changes.diffing.diff import MODES
from llmfun.changes.diffing.lines import is_text, merge_text
from llmfun.changes.series import same_but_for_crlf
from llmfun.changes.snapshot import LINK, Edit, Edits, TreeEntry
from llmfun.errors import ApplyRefused
from llmfun.project.git.attributes import Attributes
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.commits import GITLINK
from llmfun.project.git.config import GitConfig, user_git_folder
from llmfun.project.git.files import read_git_file, read_own
from llmfun.project.git.fsck import fsck_objection
from llmfun.project.git.store import BLOB
from llmfun.project.git.trees import GitEntry, ObjectBuilder, PathClash, object_id
from llmfun.project.paths import capped, flaw, link_leads_out, parents, prefix_of, shown
from llmfun.safefs import read_regular

_DEPENDS = "it depends on edits of yours that are not committed"
_LABELS = ("", "")  # No merge with markers is kept.


class DoesNotFit(ApplyRefused):
    """Edits cannot go on top of HEAD. Each of `obstacles` names a path, and says why."""

    def __init__(self, title: str, obstacles: list[str], advice: str) -> None:
        super().__init__("\n".join([title, *(f"  {line}" for line in obstacles), advice]))
        self.obstacles = obstacles


class BranchTrees:
    """Turns edits of the project's files into trees. The user's uncommitted edits stay out of them."""

    def __init__(
        self,
        root: Path,
        checkout: Checkout,
        config: GitConfig,
        builder: ObjectBuilder,
        head: str | None,
        edits: Edits,
        blobs: BlobStore,
    ) -> None:
        self._root, self._checkout, self._builder = root, checkout, builder
        self._edits, self._blobs = edits, blobs
        self._prefix = prefix_of(root, checkout.root)
        self.also_edited: set[str] = set()  # The paths whose edits were lifted off uncommitted ones.
        self.start = builder.tree_of(head) if head else None
        own = config.trusted().get("core.attributesFile")
        users = Path(os.path.expanduser(own)) if own else user_git_folder() / "attributes"
        outer = [read_own(Path("/etc/gitattributes")), read_own(users)]
        if (named := config.find("core.attributesFile")) and not named.trusted:
            outer[-1] = read_git_file(checkout.root, named.value)
        attributes = partial(
            Attributes,
            outer=outer,
            info=read_git_file(checkout.common_dir, "info/attributes"),
            autocrlf=config.flag("core.autocrlf"),
            ignore_case=config.flag("core.ignoreCase"),
        )
        self._now, self._afterwards = (
            attributes(self._attributes_now),
            attributes(self._attributes_afterwards),
        )

    def after(self, edits: Edits, tree: str | None = None, number: int | None = None) -> str:
        """Returns `tree`, or HEAD's, with the edits. `number` says which agent's commit has them."""
        found = {
            path: why
            for path, edit in edits.items()
            if (why := next(self._obstacles(path, edit, is_final=not number), None))
        }
        lines = [f"{shown(path)}: {why}" for path, why in found.items()]
        if not lines:
            try:
                delta = {self._prefix + path: self._entry(path, edit) for path, edit in edits.items()}
                return self._builder.add_tree(tree or self.start, delta)
            except PathClash as clash:
                lines = [f"{clash} on the branch"]
        title = "No branch was made:"
        advice = "You can name only the other paths, or use `llmfun apply` and commit with git."
        if number:
            title = f"No branch was made, because of the agent's commit {number}:"
            advice = "--squash leaves out what only its earlier commits hold."
        elif any(why.startswith(_DEPENDS) for why in found.values()):
            advice = f"Commit your own edits first. {advice}"
        raise DoesNotFit(title, capped(lines), advice)

    def remainder(self, reached: Edits) -> Edits:
        """Returns what leads from the last of the agent's commits to the tip."""
        left = {}
        for path in reached.keys() | self._edits.keys():
            old = reached[path].new if path in reached else self._edits[path].old
            new = self._edits[path].new if path in self._edits else reached[path].old
            if old != new:
                left[path] = Edit(old, new)
        return {path: e for path, e in left.items() if not same_but_for_crlf(*e, self._blobs)} or left

    def _obstacles(self, path: str, edit: Edit, *, is_final: bool) -> Iterator[str]:
        full = self._prefix + path
        if problem := flaw(full):
            yield problem
        levels = dict(self._builder.along(self.start, full))
        if any(entry.mode == GITLINK for entry in levels.values()) or any(
            os.path.lexists(self._root / folder / ".git") for folder in parents(path)
        ):
            yield "it lies in a submodule or another checkout, which needs a commit of its own"
        old, new = (self._data(path, entry) for entry in edit)
        for entry, data, attributes in ((edit.old, old, self._now), (edit.new, new, self._afterwards)):
            if entry and entry.kind != LINK and (name := attributes.conversion(full).unsupported(data)):
                yield f"it has the attribute {shown(name[:80])}, which only git can apply"
        if edit.old != edit.new and not self._is_committed(full, edit.old, old):
            if (lifted := self._lifted(path, edit, strictly=is_final)) is None:
                yield _DEPENDS if full in levels else f"{_DEPENDS} (the file is not in HEAD)"
            else:
                new = lifted
        if edit.new and (problem := fsck_objection(full, new, is_link=edit.new.kind == LINK)):
            yield problem
        is_new_link = edit.new and edit.new != edit.old and edit.new.kind == LINK
        if is_new_link and link_leads_out(self._root, path, os.fsdecode(new)):
            yield "it is a link that leads outside the project"

    def _is_committed(self, full: str, entry: TreeEntry | None, data: bytes) -> bool:
        """Returns True if HEAD has this version of the project's file, or like the project has none."""
        committed = self._committed(full)
        if not (entry and committed) or stat.S_ISLNK(committed.mode) != (entry.kind == LINK):
            return not (entry or committed)
        return object_id(BLOB, data) == committed.name or (
            entry.kind != LINK and object_id(BLOB, self._converted(full, data, self._now)) == committed.name
        )

    def _lifted(self, path: str, edit: Edit, *, strictly: bool = False) -> bytes | None:
        """Returns HEAD's version with the edit but without the user's own, or None if the two touch.

        `strictly` also requires that the user's edits on top of the result give the edit's version back,
        which they do not if the agent took one of them out.
        """
        full, committed = self._prefix + path, self._committed(self._prefix + path)
        if not (committed and stat.S_ISREG(committed.mode) and all(e and e.kind != LINK for e in edit)):
            return None
        ours = self._committed_data(full)
        old = self._converted(full, self._data(path, edit.old), self._now)
        new = self._converted(full, self._data(path, edit.new), self._afterwards)
        if old == new:
            return ours
        if not all(map(is_text, (old, ours, new))):
            return None
        lifted, clean = merge_text(old, ours, new, _LABELS)
        if not clean or (strictly and merge_text(ours, old, lifted, _LABELS) != (new, True)):
            return None
        return lifted

    def _entry(self, path: str, edit: Edit) -> GitEntry | None:
        full, (old, new) = self._prefix + path, edit
        committed = self._committed(full)
        if not new or new == old:
            return committed if new else None

        if is_lifted := not self._is_committed(full, old, self._data(path, old)):
            self.also_edited.add(path)

        def read() -> bytes:
            if is_lifted and (lifted := self._lifted(path, edit)) is not None:
                return lifted
            data = self._data(path, new)
            return data if new.kind == LINK else self._converted(full, data, self._afterwards)

        # Only a change of mode that `diff` shows counts, as the disk may not keep the executable bit.
        mode = committed.mode if committed and old and old.kind == new.kind else int(MODES[new.kind], 8)
        return GitEntry(mode, self._builder.add_blob(read))

    def _converted(self, full: str, data: bytes, attributes: Attributes) -> bytes:
        if b"\r\n" not in data:
            return data
        return attributes.conversion(full).to_git(data, partial(self._committed_data, full))

    def _committed(self, full: str) -> GitEntry | None:
        entry = self._builder.find(self.start, full)
        return None if not entry or stat.S_ISDIR(entry.mode) else entry

    def _committed_data(self, full: str) -> bytes:
        entry = self._committed(full)
        return self._builder.blob(entry.name) if entry and stat.S_ISREG(entry.mode) else b""

    def _data(self, path: str, entry: TreeEntry | None) -> bytes:
        return data_of(self._blobs.read, path, entry)

    def _attributes_now(self, full: str) -> bytes:
        """Reads a `.gitattributes` from the disk, and like git falls back on the committed one."""
        file = self._checkout.root / full
        if os.path.realpath(file) != str(file) or not file.is_file():
            return self._committed_data(full)
        return read_regular(file)

    def _attributes_afterwards(self, full: str) -> bytes:
        path = full.removeprefix(self._prefix)
        if not (full.startswith(self._prefix) and (edit := self._edits.get(path))):
            return self._attributes_now(full)
        return self._data(path, edit.new) if edit.new and edit.new.kind != LINK else b""
