"""`llmfun doctor`: checks the settings, the data folder, the model and the sandbox."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions, RunOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.text import printable

TryModel = Annotated[
    bool, Option("--try-model", help="Send the model four short requests, and say which of them fail.")
]


@common.command
async def doctor(
    project: ProjectOptions, flags: RunOptions, as_json: AsJson = False, try_model: TryModel = False
) -> int:
    """Check that a run with these flags could start, and say how to fix what would stop it."""
    from llmfun.doctor import NO_MODEL, Finding, Report, examine

    def show(finding: Finding) -> None:
        if not as_json:
            print(printable(f"{finding.verdict:8}{finding.subject:10}{finding.detail}"))

    report = Report(show, ProgressPrinter())
    with report.checking("settings"):
        await examine(common.load(project, flags), report, try_model=try_model)
    if as_json:
        common.print_json([asdict(finding) for finding in report.findings])
    elif report.lacks_model:
        print(f"\n{NO_MODEL} Fix the warning above, or choose one: llmfun config set model PROVIDER:NAME")
    return report.exit_code
