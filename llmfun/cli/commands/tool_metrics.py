"""`llmfun tool_metrics`: how often each tool was called, how often it failed, and how long it took."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions
from llmfun.errors import UsageError

_POLL_SECONDS = 0.5


@common.command
def tool_metrics(
    project: ProjectOptions,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="PATH", help="A monitor.jsonl or its folder. Default: the project's."),
    ] = None,
    number: Annotated[
        int | None, typer.Option("-n", "--number", metavar="N", min=1, help="Show the N most called tools.")
    ] = None,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Keep printing new calls.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show counts, failure rates and times of tool calls."""
    from llmfun.metrics.records import RecordReader, calls_in
    from llmfun.metrics.summary import describe_call, summarise

    reader = RecordReader(_file(project, data))
    records = reader.read()
    summary = summarise(records)
    print(json.dumps(summary.to_json(number)) if as_json else summary.to_text(number), flush=True)
    while follow:
        time.sleep(_POLL_SECONDS)
        new = reader.read()
        if not as_json:
            for call in calls_in(new):
                print(describe_call(call, argument_length=80, result_length=80), flush=True)
        elif new:
            records += new
            print(json.dumps(summarise(records).to_json(number)), flush=True)


def _file(project: ProjectOptions, data: Path | None) -> Path:
    from llmfun.metrics.monitor import FILE_NAME

    if data is None:
        return common.load(project).project.store_dir / FILE_NAME
    path = data / FILE_NAME if data.is_dir() else data
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give --data a {FILE_NAME}, or the folder that holds one.")
    return path
