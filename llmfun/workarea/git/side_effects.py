"""Finds what git in a workarea did to files in passing, so that it does not count as the agent's edit."""

from contextlib import suppress
from functools import cache

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import EXECUTABLE, FILE, Delta, TreeEntry
from llmfun.errors import UsageError
from llmfun.project.git.checkout import Checkout, enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.project.paths import folders_of, parents
from llmfun.project.patterns import levels


def without_lost_modes(changes: ChangeSet, found: Delta) -> Delta:
    """Puts back the execute bits that the workarea's git changed by checking files out.

    Under `core.fileMode=false` a file's own bit may differ from its entry's, and that is no change to git.
    """
    with changes.state() as state:
        kinds = {path: state.base[path].kind for path in found if path in state.base}
    flipped = [
        path
        for path, kind in kinds.items()
        if (new := found[path]) and {new.kind, kind} == {FILE, EXECUTABLE}
    ]
    root, indexed, kept = changes.project.root, dict[Checkout, dict[str, int]](), dict(found)
    for path in flipped:
        if not (checkout := enclosing_checkout((root / path).parent)):
            continue
        if checkout not in indexed:
            indexed[checkout] = {}
            with suppress(UnreadableGit):
                if not checkout.config().flag("core.fileMode", True):
                    indexed[checkout] = {entry.path: entry.mode for entry in checkout.index()}
        mode = indexed[checkout].get(str((root / path).relative_to(checkout.root)))
        if (new := found[path]) and mode == (0o100755 if new.kind == EXECUTABLE else 0o100644):
            kept[path] = TreeEntry(kinds[path], new.digest)
    return kept


def ignored_deletions(changes: ChangeSet, found: Delta) -> dict[str, TreeEntry]:
    """Returns base's entry for each deleted file that git ignores and does not track.

    `git clean -x` deletes such a file, which `include` may have let in, and the user has no other copy of it.
    """
    root, removed = changes.project.root, [path for path, entry in found.items() if not entry]
    if not enclosing_checkout(root):
        return {}
    ignored = {}
    with changes.state() as state, suppress(UsageError):  # The scan reports rules that are past their limits.
        matches = cache(changes.ignore_rules(state, {}).matches)
        ignored = {
            path: state.base[path]
            for path in removed
            if path in state.base and any(map(matches, levels(path)))
        }
    written = {path for path, entry in found.items() if entry}
    folders, tracked = folders_of(written), cache(lambda checkout: set(checkout.tracked()))
    return {
        path: entry
        for path, entry in ignored.items()
        if (path not in folders and written.isdisjoint(parents(path)))  # Nothing has taken its place.
        and (checkout := enclosing_checkout((root / path).parent))
        and str((root / path).relative_to(checkout.root)) not in tracked(checkout)
    }
