"""What git makes of a file's contents: the id of its blob, and the pointer that Git LFS stores instead."""

import hashlib
import re

LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")


def blob_id(data: bytes, id_bytes: int = 20) -> bytes:
    """Returns git's id for the contents. Ids have 20 bytes with SHA-1, and 32 with SHA-256."""
    blob = hashlib.new(
        "sha1" if id_bytes == 20 else "sha256", b"blob %d\0" % len(data), usedforsecurity=False
    )
    blob.update(data)
    return blob.digest()
