"""Runs a turn for a program, and lets it check and apply the result."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from llmfun import logs
from llmfun.aio import in_thread_to_the_end
from llmfun.api.command_line import shell_line
from llmfun.api.opening import Observer, Settings, open_app
from llmfun.app import App
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.pinned import LazyPatch, Pin, PinnedChanges
from llmfun.changes.snapshot import Edits
from llmfun.config.sections.models import ModelSettings
from llmfun.config.shapes import fold, spellings_of
from llmfun.errors import LlmfunError, UsageError
from llmfun.events import Check, Result

# These can hold keys, which a pickled result must not. Neither a check nor an apply reads them.
_SERVER_SETTINGS = {*spellings_of(ModelSettings), fold("embedConfig"), fold("mcpServers")}


@dataclass(frozen=True)
class _Delivery:
    """What a turn left, and where. It is plain data, so a result can be pickled."""

    project: Path
    settings: Settings
    session_id: str
    pin: Pin
    patch: LazyPatch

    @classmethod
    def of(cls, app: App, settings: Settings, session_id: str, changes: ChangeSet) -> Self:
        """Waits for a lock."""
        kept = {
            key: each for key, each in settings.items() if fold(key.split(".")[0]) not in _SERVER_SETTINGS
        }
        kept["dataDir"] = str(app.config.data_dir)  # The program may change its folder or variables.
        pin = Pin.of(changes)  # First, so it is never the newer one.
        return cls(app.project.root, kept, session_id, pin, LazyPatch(changes))


class TurnResult(Result):
    """The `Result` that `run_turn` returns. It adds no field, so it is the same event with the same JSON."""

    __slots__ = ("_left",)  # So that `vars` gives only the event's fields.
    _left: _Delivery | str  # Or else why there is none.

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Result) else NotImplemented

    __hash__ = Result.__hash__

    @property
    def patch(self) -> bytes:
        """The chat session's unapplied changes when the turn ended, as `git apply` takes them."""
        return bytes(self._delivery.patch)

    async def run_check(
        self,
        command: str | Sequence[str] | None = None,
        *,
        settings: Settings | None = None,
        observer: Observer | None = None,
    ) -> Check:
        """Checks the patch on the project as it is now, like `llmfun check --session`. Red does not raise.

        The command defaults to `agent.check`, or the detected one. `settings` is laid over the turn's.
        """
        from llmfun.check.changes import require_fit

        given = None if command is None else shell_line(command)
        async with self._app(settings, observer) as app, app.throwaway(copied=True) as workarea:
            line = given or await asyncio.to_thread(_default_command, app)
            await workarea.begin_turn(0)
            edits = await in_thread_to_the_end(self._edits, app)
            await asyncio.to_thread(require_fit, edits, workarea.changes)
            checker = app.checker(line, workarea)
            try:
                return (await checker.judge(edits)).summary()
            finally:
                await checker.close()

    async def apply(self, *, branch: str | None = None, message: str | None = None) -> tuple[str, ...]:
        """Writes the patch to the project or a new branch, like `llmfun apply`. Returns the paths written.

        It writes all or nothing. With `message`, the branch gets one commit instead of the agent's own.
        """
        from llmfun.changes.branch import BranchRequest, apply_to_branch
        from llmfun.changes.reviewing.render import call_out_lines

        if branch is None and message is not None:
            raise UsageError("A message is for the commit on a new branch. Give `branch` too.")
        request = BranchRequest.of(branch, False, message)

        def write(app: App) -> tuple[str, ...]:
            with self._changes(app) as changes:
                files = apply_to_branch(changes, request).files if request else changes.apply()
            if warning := "\n".join(line.text for line in call_out_lines(files)):
                logs.warning(warning)
            return tuple(file.path for file in files)

        async with self._app() as app:
            return await in_thread_to_the_end(write, app)

    @property
    def _delivery(self) -> _Delivery:
        left: _Delivery | str = getattr(self, "_left", "Use the very one that `run_turn` returned.")
        if isinstance(left, str):
            raise UsageError(f"This result has no patch. {left}")
        return left

    def _app(self, settings: Settings | None = None, observer: Observer | None = None) -> App:
        own = deepcopy(self._delivery.settings)  # A dotted key is written into a section that is given whole.
        return open_app(self._delivery.project, {**own, **(settings or {})}, observer)

    @contextmanager
    def _changes(self, app: App) -> Iterator[ChangeSet]:
        if not (session := app.sessions.get(self._delivery.session_id)):
            raise UsageError(
                f"The chat session {self._delivery.session_id} was deleted, with its changes. "
                "The result's `patch` still has them, for `git apply`."
            )
        with closing(PinnedChanges(app.project, session.workarea_dir, app.config, self._delivery.pin)) as own:
            yield own

    def _edits(self, app: App) -> Edits:
        from llmfun.check.changes import edits_of_session

        with self._changes(app) as changes:
            return edits_of_session(changes)


async def run_turn(
    task: str,
    *,
    project: str | Path,
    session: str | None = None,
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> TurnResult:
    """Runs one turn, in a new chat session unless `session` names one. The project is not changed.

    `settings` has dotted keys, such as `agent.maxSteps`. A turn that fails is a result; bad settings raise
    `LlmfunError`. The observer gets every event, and the result last.
    """
    if not task.strip():
        raise UsageError("The task is blank. Say what the agent should do.")
    async with open_app(project, settings, observer) as app:
        app.check_settings()
        async with app.open_session(app.choose_session(session, new=True)) as runner:
            event = await runner.run_turn(task)
            result = TurnResult(**vars(event))
            try:
                result._left = await in_thread_to_the_end(
                    _Delivery.of, app, settings or {}, runner.session.id, runner.changes
                )
            except LlmfunError as error:  # The turn has run, so its result must not be lost.
                result._left = str(error)
    app.bus.emit(event)
    return result


def _default_command(app: App) -> str:
    if line := app.check.default_command():
        return line
    raise UsageError("No test command was found in the project. Give `run_check` one.")
