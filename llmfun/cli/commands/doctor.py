"""`llmfun doctor`: checks the settings, the data folder, the model's choice and the sandbox."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from llmfun.cli import common
from llmfun.cli.options import Json, ProjectOptions, RunOptions, grouped
from llmfun.errors import ExitCode, LlmfunError, StoreError, ToolError

if TYPE_CHECKING:
    from llmfun.cli.diagnosis import Finding
    from llmfun.config.schema import Config

LOW_DISK_BYTES = 2 << 30


@grouped
def doctor(project: ProjectOptions, flags: RunOptions, as_json: Json = False) -> None:
    """Check that a run with these flags could start, and say how to fix what would stop it."""
    report = _Report(show=not as_json)
    with report.checking("settings"):
        invocation = common.load(project, flags)
        report.note("settings", f"valid, for the project {invocation.project.root}")
        common.run(_examine(invocation.config, invocation.project.root, report))
    if as_json:
        common.print_json([asdict(finding) for finding in report.findings])
    raise typer.Exit(report.exit_code)


class _Report:
    def __init__(self, show: bool) -> None:
        self.findings: list[Finding] = []
        self.exit_code = ExitCode.FINISHED
        self._show = show

    def add(self, finding: "Finding") -> None:
        from llmfun.text import printable

        self.findings.append(finding)
        if self._show:
            print(printable(f"{finding.verdict:8}{finding.subject:10}{finding.detail}"))

    def note(self, subject: str, detail: str, fine: bool = True) -> None:
        from llmfun.cli.diagnosis import Finding

        self.add(Finding(subject, "ok" if fine else "warning", detail))

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """A failure becomes a finding. The last one sets the exit code, and the sandbox is checked last."""
        from llmfun.cli.diagnosis import Finding

        try:
            yield
        except LlmfunError as error:
            self.add(Finding(subject, "failed", str(error).removesuffix(" Run `llmfun doctor`.")))
            self.exit_code = ExitCode.SANDBOX if isinstance(error, ToolError) else error.exit_code


async def _examine(config: "Config", project: Path, report: _Report) -> None:
    from llmfun.cli.diagnosis import examine
    from llmfun.cli.render import ProgressPrinter
    from llmfun.environments.catalog import Catalog

    with report.checking("data"):
        free = _free_bytes(config.data_dir)
        report.note("data", f"{config.data_dir}, with {free / (1 << 30):.1f} GB free", free > LOW_DISK_BYTES)
    await _check_model(config, report)
    with report.checking("sandbox"):
        async for finding in examine(
            config, Catalog.load(config, project).default, project, ProgressPrinter()
        ):
            report.add(finding)


def _free_bytes(data_dir: Path) -> int:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=data_dir):
            return shutil.disk_usage(data_dir).free
    except OSError as error:
        raise StoreError(f"{data_dir} cannot be written: {error.strerror}. Set dataDir.") from error


async def _check_model(config: "Config", report: _Report) -> None:
    """Only a warning: `exec`, `mcp` and the review commands need no model, and a run can name one."""
    from llmfun.cli.render import ProgressPrinter
    from llmfun.models.select import choose_model, open_model

    try:
        chosen = choose_model(config)
        model = open_model(chosen, config, ProgressPrinter())
    except LlmfunError as error:
        report.note("model", str(error), fine=False)
        return
    await model.close()
    where = f"at {chosen.server.url}, which was not contacted" if chosen.server else "embedded"
    report.note("model", f"{model.name}, {where}")
