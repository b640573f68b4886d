"""Writes an evaluation's reports to the folder that `--out` names."""

import json
import os
from pathlib import Path

from llmfun.errors import UsageError
from llmfun.evals.reports.data import to_json
from llmfun.evals.reports.junit import to_junit
from llmfun.evals.reports.page import to_html
from llmfun.evals.summary import Evaluation
from llmfun.evals.versions import REPORT_NAME
from llmfun.safefs import locate, write_output


def make_folder(out: Path, project: Path) -> Path:
    """Makes the folder before the runs, so that their results are not lost for want of one."""
    folder = locate(out, project)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"{out} cannot be made: {error.strerror}. Give --out another folder.") from None
    if not os.access(folder, os.W_OK):
        raise UsageError(f"{out} cannot be written. Give --out another folder.")
    return folder


def write_reports(evaluation: Evaluation, folder: Path, project: Path) -> None:
    texts = {
        "json": json.dumps(to_json(evaluation), indent=2) + "\n",
        "xml": to_junit(evaluation),
        "html": to_html(evaluation),
    }
    for suffix, text in texts.items():
        write_output(folder / f"{REPORT_NAME}.{suffix}", text.encode(), project)
