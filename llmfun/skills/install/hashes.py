"""The two hashes of a skill's files that a lock file holds."""

import hashlib
import os
import unicodedata
from collections.abc import Mapping

from llmfun.skills.files import SkillFile

Files = Mapping[str, SkillFile]

# The order of ASCII's signs in Unicode's root collation. All of them come before digits and letters.
_SIGNS = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0327\u0328\u0304"


def content_hash(files: Files) -> str:
    """Hashes each file's path, executable bit and content, so that no two sets of files share an input."""
    listing = hashlib.sha256()
    for path, file in sorted((os.fsencode(path), file) for path, file in files.items()):
        digest = hashlib.sha256(file.data).hexdigest().encode()
        listing.update(b"%s %s %s\0" % (b"755" if file.executable else b"644", digest, path))
    return f"sha256:{listing.hexdigest()}"


def computed_hash(files: Files) -> str:
    """Hashes as the `skills` tool does: paths and contents with nothing between, in JavaScript's order."""
    digest = hashlib.sha256()
    for path in sorted(files, key=_collation_key):
        digest.update(os.fsencode(path) + files[path].data)
    return digest.hexdigest()


def _collation_key(path: str) -> tuple[list[int], list[int], list[bool]]:
    """Orders as `localeCompare` does: by letters, then accents, then case. It is exact for ASCII."""
    letters = unicodedata.normalize("NFD", path)
    bases = [letter for letter in letters.lower() if not unicodedata.combining(letter)]
    return (
        [_SIGNS.index(letter) if letter in _SIGNS else len(_SIGNS) + ord(letter) for letter in bases],
        [_ACCENTS.find(letter) for letter in letters],
        [letter.isupper() for letter in letters],
    )
