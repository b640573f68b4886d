"""The app of a review, whose workareas hold commits and never the files on disk."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from llmfun.agent import discovery
from llmfun.agent.session import SessionRunner
from llmfun.agent.spec import AgentSpec
from llmfun.aio import to_the_end
from llmfun.app import App
from llmfun.changes.blobs import BlobStore
from llmfun.changes.changeset import ChangeSet
from llmfun.check.clean import clean_workarea
from llmfun.ci.review.branch import Branch
from llmfun.ci.review.diff import Side
from llmfun.ci.review.reproduce import Reproducer
from llmfun.ci.review.tools import TOOLS, ReviewState
from llmfun.egress.expose import ExposedPorts
from llmfun.environments.catalog import Catalog
from llmfun.errors import UsageError
from llmfun.events import Notice, without_file_changes
from llmfun.invocation import Invocation
from llmfun.project.listing import Listing
from llmfun.project.paths import listed
from llmfun.sessions.history import History
from llmfun.sessions.store import SessionStore
from llmfun.tools.registry import tools_in
from llmfun.tools.turn import request_compression
from llmfun.workarea.base import Workarea
from llmfun.workarea.project_files import snapshot_files


class ReviewApp(App):
    """To the rest of llmfun the merge base is the project, and the branch is an agent's untrusted patch.

    So setup is detected from the base and installs from it, and the branch can only name new dependencies.
    """

    def __init__(
        self, invocation: Invocation, branch: Branch, blobs: BlobStore, outputs: Sequence[Path]
    ) -> None:
        super().__init__(invocation, outputs)
        self.branch = branch
        self.project_files = lambda: snapshot_files(branch.base.files, blobs)

    def open_changes(self, state_dir: Path) -> ChangeSet:
        """Returns the base. No copy gets git's history, which holds the branch and the staged edits."""
        base = self.branch.base.files
        changes = super().open_changes(state_dir).clean_copy(state_dir, base, base)
        changes.listing = Listing(hides_tracked=True, baseline_tag=self.branch.tag)
        return changes

    @cached_property
    def offered(self) -> Catalog:
        return Catalog.load(self.config, self.project.root, self.branch.base.files)

    @cached_property
    def catalog(self) -> Catalog:
        """Offers one environment. Another might run its own `setup` on the branch, with the network open."""
        return super().catalog.only_default()

    @cached_property
    def exposed_ports(self) -> ExposedPorts:
        """Shows no port, whatever a settings file names."""
        return ExposedPorts((), self.bus.emit)

    def check_settings(self, *, model: bool = True) -> None:
        """Skips the check's settings, which a settings file may hold for the runs that make changes."""
        super().check_settings(model=False)
        self._summarizer(self.model())

    @asynccontextmanager
    async def reviewer(
        self, redact: Callable[[str], str]
    ) -> AsyncIterator[tuple[SessionRunner, ReviewState]]:
        """Opens an agent on the branch, in a chat session that is gone afterwards."""
        async with self.throwaway(copied=True) as origin:
            reproducer = Reproducer(
                lambda side: self._at(side, origin), self.config.review, redact, self.bus.emit
            )
            state = ReviewState(self.branch, reproducer, self.prompts)
            with self.scratch_folder() as folder:
                folder.mkdir(parents=True)
                session = await asyncio.to_thread(SessionStore(folder).create)
                async with self._at("head", origin) as workarea:
                    spec = AgentSpec(
                        session.id,
                        History(session.history_path),
                        workarea,
                        role=self.prompts.render("review/ROLE.md"),
                        tools=self._tool_names(),
                        extra_tools=tuple(replace(each, essential=True) for each in TOOLS),
                        services={ReviewState: lambda: state},
                    )
                    agent = self.build_agent(spec)
                    if lacking := [each.name for each in TOOLS if each.name not in agent.broker.tools]:
                        raise UsageError(f"A review needs {listed(lacking)}. Allow that in toolFilter.")
                    yield SessionRunner(session, agent, self.egress), state

    def _tool_names(self) -> tuple[str, ...]:
        """Leaves out the host's stores, which a branch could otherwise poison or have quoted in public."""
        in_sandbox = (each for each in self.tools if each.side == "sandbox")
        return tuple(each.name for each in (*in_sandbox, *tools_in(discovery), request_compression))

    @asynccontextmanager
    async def _at(self, side: Side, origin: Workarea) -> AsyncIterator[Workarea]:
        emit = without_file_changes(self.bus.emit)
        base = self.branch.base
        wanted = self.branch.head if side == "head" else base
        with self.scratch_folder() as folder:
            workarea = await clean_workarea(origin, folder, base.files, wanted.files, emit)
            if workarea.after_own_setup:
                text = f"The setup of {workarea.current.tag} can reach the network, so it runs on the base."
                emit(Notice(f"{text} What it builds lacks the branch's changes.", "warning"))
            try:
                yield workarea
            finally:
                await to_the_end(workarea.close())
