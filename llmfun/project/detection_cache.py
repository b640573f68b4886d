"""Caches a line that is worked out from a project's files, as detection is slow to import and to run."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from llmfun.safefs import write_atomically


def cached_detection(
    cache: Path,
    paths: Collection[str],
    digest_of: Callable[[str], bytes],
    detect: Callable[[], tuple[str, Mapping[str, bytes]]],
) -> str:
    """Returns what `detect` finds. It also returns the digest of each file that it read, by path.

    The cache holds until one of `paths` is added or removed, or one that was read is changed.
    """
    with suppress(OSError, ValueError, TypeError, RecursionError):  # A lost or damaged cache is made again.
        key, used, found = json.loads(cache.read_bytes())
        if key == _key(paths, {path: digest_of(path) for path in used if path in paths}):
            return str(found)
    found, digests = detect()
    with suppress(OSError):  # It only saves time.
        write_atomically(cache, json.dumps([_key(paths, digests), [*digests], found]).encode(), durable=False)
    return str(found)


def _key(paths: Collection[str], digests: Mapping[str, bytes]) -> str:
    installed = os.stat(__file__).st_mtime_ns  # Another version of llmfun may detect something else.
    read = {path: digest.hex() for path, digest in digests.items()}
    return hashlib.sha256(json.dumps([installed, sorted(paths), read]).encode()).hexdigest()
