"""Works out a run's check command, receipt and attempts from its settings, and refuses what cannot work."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.errors import UsageError
from llmfun.invocation import Invocation
from llmfun.models.base import Model
from llmfun.safefs import write_output

if TYPE_CHECKING:  # Detection is slow to import, as is the check.
    from llmfun.setup.files import ProjectFiles


@dataclass
class CheckSettings:
    invocation: Invocation
    planned_command: Callable[[], str | None]  # The test command of `--setup`'s plan.
    project_files: Callable[[], "ProjectFiles"]
    open_model: Callable[[str], Model]

    def vet(self) -> None:
        """Raises `UsageError` if the check cannot work, or a flag needs a check and there is none."""
        self.invocation.loaded.require_check_for_its_flags()
        _ = self.command, self.receipt_path
        self.attempt_models()

    def detected_command(self) -> str | None:
        """Returns the test command that the project's own files give, or None. It reads the project."""
        from llmfun.check.command import command_without_setup

        return self.planned_command() or command_without_setup(self.project_files())

    def default_command(self) -> str | None:
        """Returns the command of a check that was given none: the setting's, or else the detected one."""
        chosen = self.invocation.config.agent.check or ""
        return self.detected_command() if chosen.strip() in ("", "auto") else chosen

    @cached_property
    def command(self) -> str | None:
        """The command of `--check`, or None if the run has no check."""
        config = self.invocation.config
        if not (command := config.agent.check):
            return None
        if config.sandbox_config.in_place:
            raise UsageError(
                "--check cannot be used with --in-place: the agent would change the very files that its "
                "patch is judged against. Leave out --in-place, or use --verify."
            )
        if not command.strip():
            raise UsageError("The check is blank. Give --check a command, or auto.")
        if command.strip() == "auto" and not (command := self.detected_command()):
            raise UsageError("--check auto found no test command in the project. Give one: --check CMD.")
        return command

    @cached_property
    def receipt_path(self) -> Path | None:
        """The file of `--receipt`, once it is known that the run can have a receipt."""
        config, root = self.invocation.config, self.invocation.project.root
        if not (path := config.agent.receipt):
            return None
        if not self.command:
            raise UsageError(
                "--receipt needs --check, whose outcome it records. Add --check CMD or --check auto. "
                "To repeat a receipt's check, run `llmfun check --receipt FILE`."
            )
        from llmfun.check.receipt_writer import require_fit_command

        require_fit_command(self.command, config, root)
        if path.is_symlink():  # Its target would pass for this run's output, and stay out of the workarea.
            write_output(path, b"", root)
        return path

    def attempt_models(self) -> list[Model]:
        """Opens the models that the settings give to attempts. Raises if they cannot be used."""
        settings = self.invocation.config.agent
        if settings.attempts == 1:
            return []
        if not self.command:
            raise UsageError(
                "--attempts needs --check, which decides which attempt is kept. "
                "Add --check CMD or --check auto."
            )
        try:
            return [self.open_model(name) for name in settings.attempt_models[: settings.attempts]]
        except UsageError as error:
            raise UsageError(f"agent.attemptModels: {error}") from None
