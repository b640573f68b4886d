"""Runs a check's command once, in a clean workarea."""

from dataclasses import dataclass, field

from llmfun.check.report import ReportReader, TestReport
from llmfun.check.status import hides_failure, line_to_run
from llmfun.errors import LlmfunError
from llmfun.sandbox.base import Command, OnOutput, Sandbox, Stream, whole_output
from llmfun.setup.steps import SetupFailed
from llmfun.workarea.base import Workarea
from llmfun_worker.protocol import Ending


@dataclass(frozen=True)
class CheckRun:
    exit_code: int
    output: str  # Its start and its end, if it is long.
    seconds: float = 0
    ending: Ending = "exited"
    report: TestReport = field(default_factory=TestReport)
    setup_error: str | None = None  # If setup failed, the command did not run, and the rest is that step's.
    build_failed: bool = False  # The step was the project's own build, which a patch can break or repair.
    image_id: str = ""
    plugins: frozenset[str] = frozenset()  # The dependencies that pytest loads by itself.
    hid_failure: bool = False  # It exited 0, but the runner says that tests failed.

    @property
    def passed(self) -> bool:
        return not (self.exit_code or self.setup_error or self.hid_failure) and self.ending == "exited"


async def run_check(
    workarea: Workarea, command: str, timeout: float, on_output: OnOutput | None = None
) -> CheckRun:
    """Sets the workarea up, and runs the command. The workarea must be a new one."""
    sandbox = await workarea.sandbox()
    if isinstance(failure := workarea.any_setup_failure, SetupFailed):
        is_build = bool(workarea.provisioner and failure.step in workarea.provisioner.plan.build)
        return CheckRun(failure.status, failure.output, setup_error=f"Setup {failure}", build_failed=is_build)
    if failure:
        raise LlmfunError(f"The check did not run, as setup did not finish. {failure}") from failure
    return await run_command(sandbox, command, timeout, on_output)


async def run_command(
    sandbox: Sandbox, command: str, timeout: float, on_output: OnOutput | None = None
) -> CheckRun:
    reader = ReportReader()

    def read(stream: Stream, data: bytes) -> None:
        reader.feed(stream, data)
        if on_output:
            on_output(stream, data)

    result = await sandbox.run(Command(line_to_run(command, sandbox.environment.shell[0]), timeout), read)
    output = whole_output(result)
    report = reader.report()
    hid_failure = not result.exit_code and hides_failure(command, report)
    return CheckRun(result.exit_code, output, result.seconds, result.ending, report, hid_failure=hid_failure)
