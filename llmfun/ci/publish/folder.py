"""Reads the two files of a run's folder that publishing needs. Whoever made the run controls both."""

import json
import os
from pathlib import Path

from pydantic import ValidationError

from llmfun.check.receipt import MAX_RECEIPT_BYTES
from llmfun.ci.publication import FILE_NAME, FORMAT, RECEIPT_NAME, VERSION, Publication
from llmfun.config.problems import first_problem
from llmfun.errors import UnsafeFile, UsageError
from llmfun.safefs import read_regular
from llmfun.text import decode_document, without_repeats

MAX_PUBLICATION_BYTES = 64 << 20
_ADVICE = "Name a folder that `--out` wrote, as it wrote it."


def read_publication(folder: Path) -> Publication:
    """Raises `UsageError` for anything but a whole publication of a known version."""
    path = folder / FILE_NAME
    if (data := _read(path, MAX_PUBLICATION_BYTES)) is None:
        raise UsageError(f"There is no {path}. {_ADVICE}")
    try:
        document = json.loads(decode_document(data), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}. {_ADVICE}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise UsageError(f"{path} is not one of llmfun's publications. {_ADVICE}")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise UsageError(f"{path} was written by a newer llmfun. Upgrade this one.")
    try:
        return Publication.model_validate(document)
    except ValidationError as error:
        where, problem = first_problem(error)
        raise UsageError(f"{path} is damaged{where and ' at '}{where}: {problem}. {_ADVICE}") from None


def read_receipt(folder: Path) -> bytes | None:
    """Returns None if the run left none."""
    return _read(folder / RECEIPT_NAME, MAX_RECEIPT_BYTES) or None


def _read(path: Path, limit: int) -> bytes | None:
    for step in (path.parent, path):
        if os.path.islink(step):
            raise UsageError(f"{step} is a link, which publishing does not follow. {_ADVICE}")
    try:
        return read_regular(path, limit)
    except FileNotFoundError:
        return None
    except UnsafeFile as error:
        raise UsageError(f"{error} {_ADVICE}") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_ADVICE}") from error
