"""Finds out whether to suggest `--setup`. Every run without the flag asks, so the answer is cached."""

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import LINK
from llmfun.project.detection_cache import cached_detection


def files_that_need_setup(changes: ChangeSet) -> str:
    """Names the files of base that ask for something to be installed. It is empty if none does."""
    with changes.state() as state:
        base = {path: entry for path, entry in state.base.items() if entry.kind != LINK}

    def detect() -> tuple[str, dict[str, bytes]]:
        from llmfun.setup.resolve import detected_plan, needed_by
        from llmfun.workarea.project_files import snapshot_files

        files = snapshot_files(base, changes.blobs)
        return needed_by(detected_plan(files)), {path: base[path].digest for path in files.consulted}

    cache = changes.project.store_dir / "setup-hint.cache"
    return cached_detection(cache, base, lambda path: base[path].digest, detect)
