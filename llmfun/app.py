"""The one place where llmfun's parts are built and joined. Each is made on first use."""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from llmfun.agent import discovery
from llmfun.agent.broker import Broker, LateTools
from llmfun.agent.check_settings import CheckSettings
from llmfun.agent.context.client import ModelClient
from llmfun.agent.context.preamble import Preamble
from llmfun.agent.context.prompt import PromptBuilder
from llmfun.agent.context.summarizer import Summarizer
from llmfun.agent.context.window import ContextWindow
from llmfun.agent.cost import Spending
from llmfun.agent.loop import Agent
from llmfun.agent.session import SessionRunner
from llmfun.agent.setup_settings import SetupSettings
from llmfun.agent.spec import AgentSpec
from llmfun.agent.summaries import BackgroundSummaries
from llmfun.aio import in_abandonable_thread
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.collect import free_space
from llmfun.chat import SessionId
from llmfun.config.prompts import Prompts
from llmfun.config.trust import PROJECT_MCP_FILE
from llmfun.egress.expose import ExposedPorts
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment
from llmfun.environments.service_catalog import ServiceCatalog
from llmfun.events import MAIN_AGENT, Event, EventBus, Notice
from llmfun.invocation import Invocation
from llmfun.memory.store import Memory
from llmfun.metrics.monitor import FILE_NAME as MONITOR_FILE
from llmfun.metrics.monitor import Monitor
from llmfun.models.allowance import Allowance
from llmfun.models.base import Model
from llmfun.models.select import ModelCache
from llmfun.rag.dialogue import Dialogue
from llmfun.rag.knowledge import Knowledge
from llmfun.sandbox.base import Sandbox, WorkareaId
from llmfun.sandbox.launcher import Launcher
from llmfun.sandbox.removal import remove_workareas
from llmfun.sessions.history import History
from llmfun.sessions.store import ChatSession
from llmfun.skills.library import Skills
from llmfun.subagents.delegate import delegate, role_models
from llmfun.subagents.fork import recover_forks
from llmfun.subagents.library import Library
from llmfun.subagents.pool import AgentPool
from llmfun.tools import turn
from llmfun.tools.builtin import builtin_tools, with_plugins
from llmfun.tools.dependencies import install_dependencies
from llmfun.tools.dispatch import Dispatcher
from llmfun.tools.registry import DEFAULT_RESULT_BYTES, MCP_PREFIX, Tool, ToolContext, tools_in
from llmfun.tools.vision import Vision
from llmfun.workarea.base import Provisioner, Workarea
from llmfun.workarea.copied import CopiedWorkarea
from llmfun.workarea.in_place import InPlaceWorkarea
from llmfun.workarea.shell import offering_shells

if TYPE_CHECKING:  # Detection, the check and schemas are slow to import.
    from llmfun.check.checker import Checker
    from llmfun.memory_agents.agents import MemoryAgents
    from llmfun.setup.files import ProjectFiles
    from llmfun.setup.resolve import RunSetup
    from llmfun.tools.mcp_client.servers import McpServers
    from llmfun.tools.output_schema import OutputSchema


class App:
    """The services for one project, which stay open for the length of an `async with` block."""

    def __init__(
        self,
        invocation: Invocation,
        outputs: Sequence[Path] = (),
        models: ModelCache | None = None,
        allowance: Allowance | None = None,
    ) -> None:
        """`outputs` are the files that this run will write, which are never copied into a workarea.

        A caller that passes `models` can share them between apps, and closes them itself. Apps with
        the same `allowance` share one `--max-cost`.
        """
        self.invocation = invocation
        self.config, self.project, self.sessions = invocation.config, invocation.project, invocation.sessions
        self.prompts = Prompts(self.config.prompt_dir)
        self.bus = EventBus()
        self.project_files = self._files_on_disk  # What setup and the test command are detected from.
        self.setup_settings = SetupSettings(
            self.config, lambda: self.offered, lambda: self.project_files(), self.bus.emit
        )
        self._outputs = [*outputs, *filter(None, [self.config.agent.receipt])]
        self._launch_counted = False
        self._closing = AsyncExitStack()
        self._models = models or ModelCache(self.bus.emit)
        if not models:
            self._closing.push_async_callback(self._models.close)
        self.spending = Spending(self.config, self._models, allowance)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    @cached_property
    def catalog(self) -> Catalog:
        """The environments. The default one has the setup plan's toolchains, packages and services."""
        return self.offered.with_default(self.setup.environment) if self.setup else self.offered

    @property
    def setup(self) -> "RunSetup | None":
        """The run's setup plan and the environment that it gives, or None if the user asked for none."""
        return self.setup_settings.resolved

    def _files_on_disk(self) -> "ProjectFiles":
        from llmfun.setup.resolve import files_on_disk

        return files_on_disk(self.project.root, self.config)

    def turn_on_setup(self) -> None:
        """Acts as `--setup` does, for the workareas that are opened from now on. It reads the project."""
        self.setup_settings.turn_on()
        for name in ("catalog", "_provisioner", "tools", "check"):  # The parts that were built without it.
            vars(self).pop(name, None)
        _ = self.catalog

    @cached_property
    def check(self) -> CheckSettings:
        planned_command = self.setup_settings.test_command
        return CheckSettings(self.invocation, planned_command, lambda: self.project_files(), self.model)

    @cached_property
    def output_schema(self) -> "OutputSchema | None":
        """What `--output-schema` asks for. A batch assigns its own, as it reads the file only once."""
        if not (path := self.config.agent.output_schema):
            return None
        from llmfun.tools.output_schema import OutputSchema

        return OutputSchema.load(path, self.project.root, self.config)

    def checker(self, command: str, workarea: Workarea) -> "Checker":
        from llmfun.check.checker import Checker

        return Checker(command, workarea, self.scratch_folder, self.bus.emit, self.launcher.mask)

    @cached_property
    def offered(self) -> Catalog:
        """The environments as they are defined, without the setup plan."""
        return Catalog.load(self.config, self.project.root)

    @cached_property
    def _provisioner(self) -> Provisioner | None:
        if not self.setup:
            return None
        from llmfun.workarea.provision import PlanProvisioner

        return PlanProvisioner(*self.setup, self.launcher, self.plain_copy)

    @cached_property
    def egress(self) -> EgressGateway:
        return EgressGateway(self.config, self.bus.emit)

    @cached_property
    def exposed_ports(self) -> ExposedPorts:
        ports = ExposedPorts(self.config.sandbox_config.expose, self.bus.emit)
        self._closing.push_async_callback(ports.close)
        return ports

    @cached_property
    def launcher(self) -> Launcher:
        launcher = Launcher(self.config, self.bus.emit, self.egress)
        self._closing.push_async_callback(launcher.close)
        return launcher

    @cached_property
    def skills(self) -> Skills:
        loaded = self.invocation.loaded
        return Skills.discover(
            self.config,
            self.invocation.instructions_root,
            trusted=loaded.project_trusted,
            use_project_files=loaded.use_project_files,
        )

    @cached_property
    def knowledge(self) -> Knowledge:
        return self._closing.enter_context(closing(Knowledge(self.config, self.project, self.bus.emit)))

    @cached_property
    def dialogue(self) -> Dialogue:
        dialogue = Dialogue(self.config, self.project, self.bus.emit, self.knowledge.embeddings)
        return self._closing.enter_context(closing(dialogue))

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.config, self.project)

    @cached_property
    def dispatcher(self) -> Dispatcher:
        monitor = Monitor(self.project.store_dir / MONITOR_FILE, self.prompts)
        return Dispatcher(self._closing.enter_context(closing(monitor)), self.launcher.mask)

    @cached_property
    def tools(self) -> list[Tool]:
        """Every tool that works without an agent loop."""
        ours = builtin_tools(self.config) + ([install_dependencies] if self.setup_settings.detects else [])
        return with_plugins(ours, reserved=tools_in(turn, discovery))

    @cached_property
    def mcp_servers(self) -> "McpServers | None":
        """The MCP servers, or None if the run has none. Work that must have none assigns None."""
        own_file = self.invocation.loaded.source.locate(self.project.root / PROJECT_MCP_FILE)
        if not (self.config.mcp_servers or self.config.mcp_config or os.path.lexists(own_file)):
            return None
        from llmfun.tools.mcp_client.definitions import defined_servers

        if not (defined := defined_servers(self.invocation, self.bus.emit)):
            return None
        from llmfun.tools.mcp_client.servers import McpServers

        servers = McpServers(defined, self.config, self.launcher, self.egress, self.bus.emit)
        self._closing.push_async_callback(servers.close)
        return servers

    @cached_property
    def library(self) -> Library:
        return Library(self.invocation, lambda: [tool.name for tool in (*self.tools, install_dependencies)])

    @cached_property
    def prompt_builder(self) -> PromptBuilder:
        return PromptBuilder(
            self.invocation, lambda: self.skills, self.catalog.language, self.describe_network
        )

    def describe_network(self, environment: Environment) -> str:
        """Says what an environment's commands can reach, and who can reach them."""
        services = ServiceCatalog(self.config.sandbox_config).describe(environment)
        parts = (self.egress.describe(environment), services, self.exposed_ports.describe())
        return " ".join(filter(None, parts))

    def model(self, name: str | None = None) -> Model:
        """Returns the named model, or the one that the run starts with."""
        return self.spending.named(name)

    def check_prices(self) -> None:
        """Raises `UsageError` if `--max-cost` lacks the price of a model that is opened only when needed."""
        self.spending.vet(lambda: role_models(self.library) if self.config.subagents.max_depth else ())

    def check_settings(self, *, model: bool = True) -> None:
        """Raises any settings error that a run would hit, before an empty chat session is created."""
        _ = self.catalog, self.launcher, self.exposed_ports
        ServiceCatalog(self.config.sandbox_config).of(self.catalog.default)
        if model:
            self.check.vet()
            _ = self.output_schema, self.mcp_servers
            self._summarizer(self.model())
            self.check_prices()

    def choose_session(self, reference: str | None = None, *, new: bool = False) -> ChatSession:
        """Returns the named chat session, else the active one if it began on this branch, else a new one."""
        if reference is not None:
            return self.sessions.find(reference)
        branch = self.project.branch()
        if not new and (active := self.sessions.active()):
            began_on = active.meta.read().branch
            if began_on == branch:
                return active
            text = (
                f"The branch is now {branch or 'none'}, so this is a new chat session. {active.id} is kept."
            )
            self.bus.emit(Notice(text))
        return self.sessions.create(branch)

    @asynccontextmanager
    async def open_session(
        self, session: ChatSession, *, activate: bool = True, throwaway: bool = False, checked: bool = True
    ) -> AsyncIterator[SessionRunner]:
        """Locks and opens a chat session. With `activate`, later commands use it, and shells can join it.

        A caller that gives the model no task turns `checked` off, and has no check and no MCP server.
        """
        async with AsyncExitStack() as stack:
            stack.enter_context(session.held())
            if not checked:
                self.mcp_servers = None
            command = self.check.command if checked else None
            receipt = self.check.receipt_path if command else None
            history = History(session.history_path, last_turn=session.meta.read().last_turn)
            stack.callback(history.sync)
            workarea = await stack.enter_async_context(
                self.workarea(session.workarea_dir, session.id, throwaway=throwaway)
            )
            await asyncio.to_thread(recover_forks, workarea.changes, self.bus.emit)
            checker = self.checker(command, workarea) if command else None
            spec = AgentSpec(session.id, history, workarea, verify=self.config.agent.verify, checker=checker)
            spec = replace(spec, output=self.output_schema if checked else None)
            agent = self.build_agent(self.pool(session).configure(spec))
            runner = SessionRunner(session, agent, self.egress)
            if checker and self.config.agent.attempts > 1:
                self._make_attempts(runner, checker, is_stored=not throwaway)
            if checker and receipt:
                from llmfun.check.receipt_writer import ReceiptWriter

                runner.receipts = ReceiptWriter(receipt, checker, workarea, self.egress, self.bus.emit)
            summaries = BackgroundSummaries(
                session, agent, self.prompt_builder, lambda: self.dialogue, runner.charge
            )
            stack.push_async_callback(summaries.close)
            stack.callback(self.bus.subscribe(summaries))
            if activate:
                await asyncio.to_thread(self.sessions.activate, session)
                await stack.enter_async_context(offering_shells(workarea, session.folder))
            if evicted := history.evicted:  # A crash may have left them unindexed.
                self.dialogue.index_later(session.id, evicted)
            yield runner

    def _make_attempts(self, runner: SessionRunner, checker: "Checker", *, is_stored: bool) -> None:
        from llmfun.subagents.attempts import Attempts

        def index_evicted() -> None:  # The kept attempt may have compacted the conversation.
            if evicted := runner.history.evicted:
                self.dialogue.index_later(runner.session.id, evicted)

        pool, models = self.pool(runner.session), self.check.attempt_models
        runner.work_on = Attempts(runner.agent, checker, pool, models, is_stored=is_stored).run
        runner.after_turn.append(index_evicted)

    @asynccontextmanager
    async def memory_agents(self, runner: SessionRunner) -> AsyncIterator["MemoryAgents | None"]:
        """Runs the memory agents of an interactive front end. Yields None if the settings turn them off."""
        if self.config.no_memory or not self.config.memory_agents:
            yield None
            return
        from llmfun.memory_agents.agents import MemoryAgents
        from llmfun.memory_agents.maintenance import Maintenance
        from llmfun.memory_agents.runner import MemoryAgentRunner

        folder, interval = self.project.store_dir / "memory_agents", self.config.consolidation_interval
        agents = MemoryAgents(
            MemoryAgentRunner(runner, self.build_agent),
            self.memory,
            Maintenance(self.memory, folder, interval),
        )
        runner.after_turn.append(agents.after_turn)
        if not self._launch_counted:
            self._launch_counted = True
            agents.on_launch()
        unsubscribe = self.bus.subscribe(agents)
        try:
            yield agents
        finally:
            unsubscribe()
            await agents.close()

    async def delete_session(self, session: ChatSession) -> None:
        """Deletes a chat session with its search index, its volumes and the contents that only it needs."""
        await asyncio.to_thread(self.sessions.delete, session)
        await asyncio.to_thread(self.dialogue.delete, session.id)
        await asyncio.to_thread(free_space, self.project.store_dir, self.config)
        workarea = WorkareaId(self.project.key, session.id)
        await in_abandonable_thread(lambda: remove_workareas(self.config, workarea))

    @asynccontextmanager
    async def workarea(
        self, state_dir: Path, name: str, *, throwaway: bool = False, copied: bool = False
    ) -> AsyncIterator[Workarea]:
        """Opens a workarea, which gets the run's setup. If `copied`, it is a copy even with `--in-place`."""
        kind = InPlaceWorkarea if self.config.sandbox_config.in_place and not copied else CopiedWorkarea
        changes = await asyncio.to_thread(self.open_changes, state_dir)
        with closing(changes), self.exposed_ports.for_workarea() as expose:
            workarea = kind(
                changes, self.launcher, self.catalog, name, self.bus.emit, throwaway, self._provisioner
            )
            hints: list[asyncio.Task[None]] = []

            async def on_open(sandbox: Sandbox) -> None:
                hints.append(asyncio.create_task(self.setup_settings.hint(changes)))
                await expose(sandbox)

            workarea.on_open, workarea.detects_setup = on_open, self.setup_settings.detects
            try:
                yield workarea
            finally:
                await workarea.close()
                await asyncio.gather(*hints, self.setup_settings.hint(changes))

    def open_changes(self, state_dir: Path) -> ChangeSet:
        """Opens the changes that a workarea starts from. It waits for locks."""
        return ChangeSet(self.project, state_dir, self.config, self._outputs)

    @asynccontextmanager
    async def throwaway(self, *, copied: bool = False) -> AsyncIterator[Workarea]:
        """Opens a copy of the project that belongs to no chat session, and is gone afterwards."""
        with self.scratch_folder() as folder:
            async with self.workarea(folder, folder.name, throwaway=True, copied=copied) as workarea:
                yield workarea

    @asynccontextmanager
    async def plain_copy(self, environment: Environment) -> AsyncIterator[Workarea]:
        """Opens a throwaway copy of the project's own files, even with `--in-place`, and without setup."""
        catalog = self.offered.with_default(environment)
        with self.scratch_folder() as folder:
            changes = await asyncio.to_thread(self.open_changes, folder)
            workarea = CopiedWorkarea(changes, self.launcher, catalog, folder.name, self.bus.emit, True)
            with closing(changes):
                try:
                    yield workarea
                finally:
                    await workarea.close()

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        folder = self.project.store_dir / "scratch" / f"scratch-{secrets.token_hex(6)}"
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def tool_context(self, workarea: Workarea, session_id: SessionId, agent: str = MAIN_AGENT) -> ToolContext:
        def emit(event: Event) -> None:
            self.bus.emit(
                event if agent == MAIN_AGENT or event.agent != MAIN_AGENT else replace(event, agent=agent)
            )

        return ToolContext(
            self.config, workarea, emit, session_id, agent, DEFAULT_RESULT_BYTES, self._services
        )

    def pool(self, session: ChatSession) -> AgentPool:
        limits = self.config.subagents
        return AgentPool(session, limits, self.library, self.build_agent, self.bus.emit, delegate)

    def build_agent(self, spec: AgentSpec) -> Agent:
        offered = [*self.tools, *tools_in(turn, discovery)]
        if spec.tools is not None:
            offered = [tool for tool in offered if tool.name in (*spec.tools, turn.task_done.name)]
        if spec.output:  # Its taskDone takes the place of the usual one.
            offered.append(spec.output.tool)
        tools = Broker([*offered, *spec.extra_tools], self.config, spec.history, self._mcp_tools(spec))
        context = self.tool_context(spec.workarea, spec.session_id, spec.name)
        context = replace(context, services={**context.services, Broker: lambda: tools, **spec.services})
        client = ModelClient(lambda: self.model(spec.model), self._summarizer, spec.history, context.emit)
        preamble = Preamble(spec, self.prompt_builder, tools, context)
        window = ContextWindow(spec.history, client, preamble, self.config.agent, context.emit)
        return Agent(spec, client, preamble, window, tools, self.dispatcher, self.prompts, context)

    def _mcp_tools(self, spec: AgentSpec) -> LateTools | None:
        async def load() -> list[Tool]:
            assert self.mcp_servers
            return await self.mcp_servers.tools(spec.workarea, spec.tools, read_only=spec.is_tentative)

        wanted = spec.tools is None or any(name.startswith(MCP_PREFIX) for name in spec.tools)
        return load if wanted and self.mcp_servers else None

    @cached_property
    def _services(self) -> dict[type, Callable[[], object]]:
        services: dict[type, Callable[[], object]] = {
            Skills: lambda: self.skills,
            Knowledge: lambda: self.knowledge,
            Dialogue: lambda: self.dialogue,
            Monitor: lambda: self.dispatcher.monitor,
        }
        if not self.config.no_memory:
            services[Memory] = lambda: self.memory
        if eyes := self.config.vision_model:
            system = eyes.system_prompt or self.prompts.render("VISION.md")
            services[Vision] = lambda: Vision(self.spending.open(eyes), system, eyes.timeout_secs)
        return services

    def _summarizer(self, main: Model) -> Summarizer:
        if own := self.config.summary_model:
            return Summarizer(self.spending.open(own), self.prompts, own.prompt, own.context_chunk_size)
        return Summarizer(main, self.prompts)
