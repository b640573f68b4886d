"""Decides whether a pristine copy's `.git` may still be handed out: all that it holds must be in scope."""

import hashlib
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from llmfun.changes.changeset import ChangeSet
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.workarea.git.view import CheckoutView

_MAX_NEW_COMMITS = 2000  # A checkout that has moved further gets a new pristine copy.


class GitOrigin(NamedTuple):
    """What one `.git` was made from."""

    scope: str  # A hash of all that must stay as it is.
    branches: dict[str, str]  # These may move forward.
    tags: dict[str, str]  # More of these may come.
    index_status: str  # It changes whenever the index is written.


def git_origins(changes: ChangeSet) -> dict[str, GitOrigin]:
    """Describes the project's checkouts as they are now, by folder. Raises `UnreadableGit`."""
    origins, limits, listing = {}, changes.config.workarea_config, changes.listing
    for folder, checkout in checkouts_of(changes).items():
        view = CheckoutView.of(checkout)
        scope = (
            (str(checkout.root), limits.hide, limits.max_history_mb, listing and listing.hides_tracked),
            (view.branch, view.shallow, view.stopped, view.settings, view.filters, view.files),
        )
        branches = {**view.default_refs, **({"HEAD": view.head} if view.head else {})}
        tags = {name: value for name, value in view.other_refs.items() if name.startswith("refs/tags/")}
        digest = hashlib.sha256(ascii(scope).encode()).hexdigest()
        origins[folder] = GitOrigin(digest, branches, tags, str(view.index_status))
    return origins


def is_in_scope(changes: ChangeSet, then: Mapping[str, GitOrigin]) -> bool:
    """Returns True if the checkouts have only moved forward, so that they still reach every old object.

    An origin has an `index_status` only if something was staged in it.
    """
    try:
        now, checkouts = git_origins(changes), checkouts_of(changes)
        return now.keys() == then.keys() and all(
            _follows(checkouts[folder], old, now[folder]) for folder, old in then.items()
        )
    except UnreadableGit:
        return False


def checkouts_of(changes: ChangeSet) -> dict[str, Checkout]:
    root = changes.project.root
    if not (outer := enclosing_checkout(root)):
        return {}
    nested = changes.listing.nested_checkouts if changes.listing else ()
    return {"": outer} | {folder: checkout for folder in nested if (checkout := checkout_at(root / folder))}


def _follows(checkout: Checkout, old: GitOrigin, new: GitOrigin) -> bool:
    if (
        old.scope != new.scope
        or old.index_status not in ("", new.index_status)
        or not old.tags.items() <= new.tags.items()
    ):
        return False
    if not old.branches.keys() <= new.branches.keys():
        return False
    moves = {(tip, new.branches[name]) for name, tip in old.branches.items() if tip != new.branches[name]}
    return all(_reaches(checkout, tip, was) for was, tip in moves)


def _reaches(checkout: Checkout, tip: str, commit: str) -> bool:
    from llmfun.project.git.commits import raw_id, read_commit  # Most runs need not load these.
    from llmfun.project.git.store import ObjectReader

    with ObjectReader(checkout.common_dir, checkout.id_bytes()) as reader:
        pending, wanted = deque([raw_id(reader, tip)]), raw_id(reader, commit)
        seen = set(pending)
        while pending and wanted not in seen and len(seen) < _MAX_NEW_COMMITS:
            parents = set(read_commit(reader, pending.popleft()).parents) - seen
            seen |= parents
            pending += parents
    return wanted in seen
