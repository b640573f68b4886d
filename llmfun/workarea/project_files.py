"""Shows a snapshot as the `ProjectFiles` that detection reads."""

from llmfun.changes.blobs import BlobStore
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import LINK, Snapshot
from llmfun.errors import UnsafeFile
from llmfun.setup.files import MAX_FILE_BYTES, ProjectFiles


def base_files(changes: ChangeSet) -> ProjectFiles:
    return snapshot_files(changes.base(), changes.blobs)


def snapshot_files(snapshot: Snapshot, blobs: BlobStore) -> ProjectFiles:
    def read(path: str) -> bytes:
        if blobs.size(snapshot[path].digest) > MAX_FILE_BYTES:
            raise UnsafeFile(f"it is larger than {MAX_FILE_BYTES >> 20} MB.")
        return blobs.read(snapshot[path].digest)

    return ProjectFiles([path for path, entry in snapshot.items() if entry.kind != LINK], read)
