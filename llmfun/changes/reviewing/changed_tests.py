"""Finds the changes that delete or alter tests, or that change how they run, for `diff` to call out."""

import posixpath
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from llmfun.changes.blobs import data_of
from llmfun.changes.snapshot import Edits, Snapshot
from llmfun.project.paths import listed

_MAX_RUST_BYTES = 1 << 20  # In all, as it is slow to read. Past it, any edit below the first test counts.


def consulted(base: Collection[str], changed: Collection[str]) -> set[str]:
    """Returns the other files that `changed_tests` may read. A Rust module can declare another a test."""
    has_rust = any(path.endswith(".rs") for path in changed)
    return {path for path in base if path.endswith(".rs")} if has_rust else set()


def changed_tests(base: Snapshot, edits: Edits, read: Callable[[bytes], bytes]) -> dict[str, str]:
    """Returns what each such change does, by path. A new test is not one."""

    data = partial(data_of, read)

    def before(path: str) -> bytes:
        return data(path, (edits[path].old or edits[path].new) if path in edits else base.get(path))

    # These are slow to import, and a run has no use for them before its end.
    from llmfun.project import manifests
    from llmfun.project.inline_tests import alters_inline_tests, may_hold_tests
    from llmfun.project.rust_tests import MAX_BYTES
    from llmfun.project.tests import TestPaths

    paths, found, rust_left = TestPaths(base, before), {}, _MAX_RUST_BYTES
    for path, (old, new) in edits.items():
        role, verb = paths.role(path), "adds" if not old else "changes" if new else "deletes"
        if role == "runner":
            found[path] = f"it {verb} settings or a hook of the test runner"
        elif old and role:
            found[path] = f"it {verb} tests or their data"
        elif manifests.is_manifest(name := posixpath.basename(path)):
            was, now = (data(path, entry).decode("utf-8-sig", "surrogateescape") for entry in (old, new))
            uses, is_new = manifests.Uses({"tox"}), paths.is_new_folder(posixpath.dirname(path))
            with suppress(*manifests.UNREADABLE):
                if names := manifests.changed_settings(name, was, now, uses, is_new_folder=is_new):
                    found[path] = f"it changes the test runner's settings: {listed(names, 3)}"
        elif old and may_hold_tests(path):
            text, is_rust = data(path, old), path.endswith(".rs")
            if alters_inline_tests(path, text, data(path, new), rust_left if is_rust else MAX_BYTES):
                found[path] = f"it {verb} tests inside a source file"
            rust_left -= len(text) * is_rust
    return found
