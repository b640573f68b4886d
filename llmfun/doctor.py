"""Checks that a run could start: its data folder, model, check, MCP servers and sandbox."""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from llmfun.agent.cost import Spending
from llmfun.app import App
from llmfun.config.prompts import Prompts
from llmfun.config.schema import Config
from llmfun.config.sections.models import ModelConfig
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Setup
from llmfun.environments.hosts import PACKAGES
from llmfun.errors import ExitCode, LlmfunError, SandboxError, StoreError, ToolError
from llmfun.events import AttemptDiscarded, Emit, Event, HostBlocked, Notice
from llmfun.invocation import Invocation
from llmfun.models.embedded.hub import is_on_disk
from llmfun.models.remote.address import shown
from llmfun.models.select import ModelCache, choose_model, known_model, open_model
from llmfun.models.trial import ModelTrial
from llmfun.sandbox.base import Command, CommandResult, WorkareaId
from llmfun.sandbox.launcher import Launcher
from llmfun.text import last_line
from llmfun.tools.mcp_client.definitions import defined_servers

LOW_DISK_BYTES = 2 << 30
TRIAL_SECONDS = 120
EMBEDDED_TRIAL_SECONDS = 1800  # It may have to be downloaded first.
TRIAL_PATIENCE_SECONDS = 5
_NO_PIP = 99
NO_MODEL = "No model is usable, so no task can run."
_NOT_DOWNLOADED = (
    ", is not on this machine yet. The first task downloads it, which can be gigabytes. "
    "For another: llmfun config set model PROVIDER:NAME"
)
# A wheel runs no code when it is downloaded, and `-I` keeps a mounted project's modules out.
_DOWNLOAD = (
    f"cd /tmp; python3 -I -c 'import pip' || exit {_NO_PIP}; python3 -I -m pip download --quiet --no-deps "
    "--no-cache-dir --no-input --only-binary :all: --retries 0 --timeout 15 --dest /tmp/doctor packaging"
)


@dataclass(frozen=True)
class Finding:
    subject: str
    verdict: Literal["ok", "warning", "failed"]
    detail: str


class Report:
    """The findings so far, and the exit code that they give."""

    def __init__(self, on_finding: Callable[[Finding], None], on_progress: Emit) -> None:
        self.findings: list[Finding] = []
        self.exit_code = ExitCode.FINISHED
        self._on_finding, self.on_progress = on_finding, on_progress

    @property
    def lacks_model(self) -> bool:
        return any(finding.detail.startswith(NO_MODEL) for finding in self.findings)

    def add(self, finding: Finding) -> None:
        self.findings.append(finding)
        self._on_finding(finding)

    def note(self, subject: str, detail: str, fine: bool = True) -> None:
        self.add(Finding(subject, "ok" if fine else "warning", detail))

    @contextmanager
    def checking(self, subject: str) -> Iterator[None]:
        """Records an error as a finding. The last error sets the exit code, so check the sandbox last."""
        try:
            yield
        except LlmfunError as error:
            self.add(Finding(subject, "failed", str(error).removesuffix(" Run `llmfun doctor`.")))
            self.exit_code = ExitCode.SANDBOX if isinstance(error, ToolError) else error.exit_code


async def examine(invocation: Invocation, report: Report, *, try_model: bool) -> None:
    """Checks each part that a run with these settings needs."""
    report.note("settings", f"valid, for the project {invocation.project.root}")
    config = invocation.config
    with report.checking("data"):
        free = _free_bytes(config.data_dir)
        text = f"{config.data_dir}, with {free / (1 << 30):.1f} GB free"
        report.note("data", text, free > LOW_DISK_BYTES)
    with report.checking("model"):
        await _check_model(config, report, try_model)
    with report.checking("check"):
        await _find_check(invocation, report)
    with report.checking("schema"):
        _check_schema(invocation, report)
    with report.checking("mcp"):
        _list_mcp_servers(invocation, report)
    with report.checking("sandbox"):
        await _check_sandbox(config, invocation.project.root, report)


async def _find_check(invocation: Invocation, report: Report) -> None:
    async with App(invocation) as app:
        app.check.vet()
        if app.check.command:
            report.note("check", f"`{app.check.command}`, which was not run. `llmfun check` runs it.")


def _check_schema(invocation: Invocation, report: Report) -> None:
    if App(invocation).output_schema:
        report.note("schema", f"{invocation.config.agent.output_schema} can be used")


def _list_mcp_servers(invocation: Invocation, report: Report) -> None:
    def tell(event: Event) -> None:
        if isinstance(event, Notice):
            report.note("mcp", event.text, fine=event.level == "info")

    for server in defined_servers(invocation, tell):
        report.note("mcp", f"{server.name}, which was not started, is {server.place}.")


async def _check_sandbox(config: Config, project: Path, report: Report) -> None:
    """Runs a command in a throwaway sandbox, unless that would need a build or a pull."""
    environment, refusals = Catalog.load(config, project).default, list[Event]()
    if config.sandbox_config.setup or config.sandbox_config.setup_commands:
        environment = replace(environment, setup=Setup(allow_net=(PACKAGES,)))
    launcher = Launcher(config, report.on_progress, EgressGateway(config, refusals.append))
    try:
        if not launcher.backends[environment.backend].examine(environment, report.note):
            return
        started = time.monotonic()
        workarea = WorkareaId("doctor", "doctor", True, project if config.sandbox_config.in_place else None)
        sandbox = await launcher.open(environment, workarea)
        result = await sandbox.run(Command("echo ready", timeout=60))
        if result.stdout.strip() != "ready":
            said = result.stderr.strip() or f"exit code {result.exit_code}"
            raise SandboxError(f"A command failed in the sandbox ({said}). Check the environment's shell.")
        report.note("sandbox", f"started and ran a command in {time.monotonic() - started:.1f} s")
        if environment.is_confined:
            with launcher.egress.allowing(sandbox, environment.setup.allow_net):
                _note_download(await sandbox.run(Command(_DOWNLOAD, timeout=60)), refusals, report)
    finally:
        await launcher.close()


def _note_download(result: CommandResult, events: list[Event], report: Report) -> None:
    for notice in (event for event in events if isinstance(event, Notice)):
        report.note("network", notice.text, fine=False)
    if not result.exit_code:
        report.note("packages", "pip downloaded a package from its registry")
    elif flags := [event.flag for event in events if isinstance(event, HostBlocked)]:
        text = f"pip cannot install anything. To let it, add: {flags[0]}"
        if (for_setup := flags[0].replace(f"--allow-net {PACKAGES}", "--setup")) != flags[0]:
            text += f" (or, to install the project's dependencies only: {for_setup})"
        report.note("packages", text, fine=False)
    elif result.exit_code == _NO_PIP:
        report.note("packages", "The image has no pip, so no download was tried.", fine=False)
    else:
        said = " ".join(result.notes) or last_line(result.stderr) or result.ending
        report.note("packages", f"pip may reach its registry, but the download failed: {said}", fine=False)


def _free_bytes(data_dir: Path) -> int:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=data_dir):
            return shutil.disk_usage(data_dir).free
    except OSError as error:
        raise StoreError(f"{data_dir} cannot be written: {error.strerror}. Set dataDir.") from error


async def _check_model(config: Config, report: Report, will_try: bool) -> None:
    """Reports the model. Having none is only a warning: some commands need none, and a run can name one."""
    try:
        chosen = choose_model(config)
        model = open_model(chosen, config, report.on_progress)
        await model.close()
        is_here = bool(chosen.server) or is_on_disk(model.name)
    except LlmfunError as error:
        if will_try:
            raise
        report.note("model", f"{NO_MODEL} {error}", fine=False)
        return
    where = f"at {shown(chosen.server.url)}" if chosen.server else "embedded"
    untried = ", which was not contacted. --try-model tries it" if chosen.server and not will_try else ""
    report.note("model", f"{model.name}, {where}{untried}{'' if is_here else _NOT_DOWNLOADED}", is_here)
    if chosen.server and not chosen.price and (known := known_model(chosen)).price:
        rates = f"${known.price.input:g} in and ${known.price.output:g} out for a million tokens"
        report.note("price", f"{rates}, as models.dev listed it on {known.date}")
    if not chosen.server:
        from llmfun.models.embedded import devices

        report.note("gpu", *devices.report(config.embedded))
    if will_try:
        await _try_model(config, chosen, report)


async def _try_model(config: Config, chosen: ModelConfig, report: Report) -> None:
    def watch(event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            report.note("model", event.text, fine=False)
        elif isinstance(event, AttemptDiscarded):
            report.note("retry", event.reason, fine=False)

    seconds = config.agent.max_time or (TRIAL_SECONDS if chosen.server else EMBEDDED_TRIAL_SECONDS)
    if server := chosen.server:  # A run would wait out a fault, but here the user waits to hear of it.
        hasty = {"max_retries": min(server.max_retries, 1), "rate_limit_wait_seconds": TRIAL_PATIENCE_SECONDS}
        chosen = chosen.model_copy(update={"server": server.model_copy(update=hasty)})
    models = ModelCache((lambda _: None) if server else report.on_progress)  # That of a download is shown.
    try:
        model = Spending(config, models).open(chosen)
        trial = ModelTrial(model, Prompts(config.prompt_dir), watch, seconds)
        async for outcome in trial.run():
            report.add(Finding(outcome.step, outcome.verdict, outcome.detail))
            if outcome.verdict == "failed":
                report.exit_code = ExitCode.MODEL
        if trial.has_replied:
            cost = "" if trial.usage.cost is None else f", for ${trial.usage.cost:.4f}"
            used = f"The trial used {trial.usage.total_tokens:,}{cost}"
            report.note("window", f"{(await model.info()).window:,} tokens. {used}")
    finally:
        await models.close()
