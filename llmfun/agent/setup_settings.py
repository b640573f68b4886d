"""Works out a run's setup plan from its settings, and tells the user of `--setup` if the project needs it."""

import asyncio
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from llmfun.changes.changeset import ChangeSet
from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.events import Emit, Notice
from llmfun.setup.plan import SetupPlan

if TYPE_CHECKING:  # Detection is slow to import.
    from llmfun.setup.files import ProjectFiles
    from llmfun.setup.resolve import RunSetup


class SetupSettings:
    def __init__(
        self, config: Config, offered: Callable[[], Catalog], files: Callable[[], "ProjectFiles"], emit: Emit
    ) -> None:
        self._config, self._offered, self._files, self._emit = config, offered, files, emit
        self.detects = bool(config.sandbox_config.setup)  # The user's yes to `--setup`.
        self.may_hint = config.sandbox_config.setup is None

    @cached_property
    def resolved(self) -> "RunSetup | None":
        """The plan and the environment that it gives, or None if the user asked for no setup."""
        settings = self._config.sandbox_config
        if not (self.detects or settings.setup_commands or settings.packages):
            return None
        from llmfun.setup.resolve import detected_plan, requested_plan, settle

        detected = detected_plan(self._files()) if self.detects else SetupPlan()
        setup = settle(detected + requested_plan(self._config), self._offered())
        for warning in setup.plan.warnings:
            self._emit(Notice(warning.value, "warning"))
        return setup

    def turn_on(self) -> None:
        self.detects, self.may_hint = True, False
        vars(self).pop("resolved", None)

    def test_command(self) -> str | None:
        """Returns the test command of `--setup`'s plan, or None without that flag."""
        return self.resolved.plan.test_command if self.resolved and self.detects else None

    def needed_by(self, changes: ChangeSet | None = None) -> str:
        """Names the project's files that ask for setup. It is empty if none does, or that is seen to."""
        offered = self._offered()
        if self.resolved or offered.default.setup.commands or self._config.sandbox_config.image:
            return ""
        if not (offered.default.is_confined and offered.language):
            return ""
        if changes:
            from llmfun.workarea.setup_hint import files_that_need_setup

            return files_that_need_setup(changes)
        from llmfun.setup.resolve import detected_plan, needed_by

        return needed_by(detected_plan(self._files()))

    async def hint(self, changes: ChangeSet) -> None:
        """Names `--setup` once, if the project needs it. It waits for base, to list no folder again."""
        if not (self.may_hint and changes.listing):
            return
        self.may_hint = False
        if sources := await asyncio.to_thread(self.needed_by, changes):
            self._emit(Notice(f"The dependencies in {sources} are not installed. To get them, add --setup."))
