"""Assembles the system prompt. The same inputs give the same bytes, with the most stable parts first."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from llmfun import logs
from llmfun.agent.checking import check_rules
from llmfun.agent.context.instructions import Instructions
from llmfun.agent.context.overview import Overview
from llmfun.agent.spec import AgentSpec
from llmfun.config.prompts import Prompts
from llmfun.environments.environment import SHIPPED_PREFIX, Environment
from llmfun.errors import StoreError
from llmfun.invocation import Invocation
from llmfun.memory.store import Memory
from llmfun.project.guides import Guides
from llmfun.rag.knowledge import Knowledge
from llmfun.setup.plan import SetupPlan
from llmfun.skills.library import Skills
from llmfun.skills.suited import unsuited_built_ins
from llmfun.text import shorten
from llmfun.tools.registry import ToolContext

_SMALL_INSTRUCTION_TOKENS = 120
_COMMAND_CHARACTERS = 400


@dataclass(frozen=True)
class SystemPrompt:
    rules: str
    memory: str = ""
    skills: str = ""
    project: str = ""

    @cached_property
    def text(self) -> str:
        return _paragraphs(self.rules, self.memory, self.skills, self.project)


@dataclass(frozen=True)
class Audience:
    spec: AgentSpec
    small: bool
    window: int
    tools: Collection[str]

    @property
    def environment(self) -> Environment:
        return self.spec.workarea.current

    @property
    def plan(self) -> SetupPlan | None:
        """What setup does in the agent's environment."""
        setup = self.spec.workarea.provisioner
        return setup.plan if setup and setup.environment.tag == self.environment.tag else None

    @property
    def instruction_tokens(self) -> int:
        return _SMALL_INSTRUCTION_TOKENS if self.small else min(self.window // 10, 6000)


@dataclass(frozen=True)
class Facts:
    """What can change while an agent works. It is read once, and again after a compaction."""

    overview: Overview | None  # None if a stranger chose the names, as they can spell an order.
    project: str  # What the prompt says of the overview.
    test_command: str  # The detected one, if neither setup nor the check has one.
    has_index: bool
    has_memory: bool
    was_compacted: bool


class PromptBuilder:
    def __init__(
        self,
        invocation: Invocation,
        skills: Callable[[], Skills],
        language: str | None,
        describe_network: Callable[[Environment], str],
    ) -> None:
        self._invocation = invocation
        self.prompts = Prompts(invocation.config.prompt_dir)
        self._skills = skills
        self._language = language
        self._describe_network = describe_network

    @cached_property
    def instructions(self) -> Instructions:
        project = self._invocation.project
        return Instructions(Guides(project.root, self._invocation.loaded), project.store_dir / "agents_md")

    def reread_instructions(self) -> None:
        vars(self).pop("instructions", None)
        self.instructions.forget_summary()

    def facts(self, audience: Audience, context: ToolContext, overview: Overview | None) -> Facts:
        """Does the slow reading, which blocks. `overview` is an earlier look that is to stay."""
        invocation, spec, tools, plan = self._invocation, audience.spec, audience.tools, audience.plan
        if not (overview or invocation.loaded.source.label):
            origin = spec.workarea.origin
            is_subagent = bool(spec.role) and spec.workarea.changes is not origin
            overview = Overview(invocation.project, invocation.config, origin.private, is_subagent)
        # The project words a detected command, so it is off where its instructions are.
        detects = invocation.loaded.use_project_files and not (spec.checker or (plan and plan.test_command))
        return Facts(
            overview,
            project=overview.describe(self.prompts) if overview else "",
            test_command=overview.test_command if overview and detects else "",
            has_index="queryBestMatch" in tools and not context.service(Knowledge).is_empty(),
            has_memory="readMemory" in tools and Memory in context.services and _has_topics(context),
            was_compacted="queryDialogueHistory" in tools and bool(spec.history.evicted),
        )

    def build(self, audience: Audience, facts: Facts, nested: str) -> SystemPrompt:
        """`nested` holds the guides of folders that the agent has touched."""
        render, instructions = self.prompts.render, self.instructions
        guide = instructions.fitted(audience.instruction_tokens)
        project = _paragraphs(
            self._invocation.loaded.source.label and render("INSTRUCTIONS_FROM.md"),
            guide and render("INSTRUCTIONS.md", name=instructions.name, text=guide),
            nested,
            audience.spec.role,
        )
        check = check_rules(audience.spec.checker, self.prompts)
        if audience.small:
            command = audience.plan.test_command if audience.plan else ""
            rules = _paragraphs(
                self._small_rules(audience.environment, facts), check or _test_command(command)
            )
            return SystemPrompt(rules, project=project)
        verify = audience.spec.verify
        return SystemPrompt(
            rules=_paragraphs(
                render(self._invocation.config.agent_prompt, environment=self._describe(audience)),
                _sentences(
                    render("IN_PLACE.md" if audience.spec.workarea.is_mounted else "COPY.md"),
                    self._installed(audience, facts),
                ),
                _sentences(verify and render("VERIFY.md", command=verify), check),
                facts.has_index and render("KNOWLEDGE.md"),
                facts.was_compacted and render("HISTORY.md"),
            ),
            memory=render("MEMORY.md") if facts.has_memory else "",
            skills=self._describe_skills(audience, facts),
            project=_paragraphs(project, facts.project),
        )

    def _small_rules(self, environment: Environment, facts: Facts) -> str:
        services = ", ".join(dict.fromkeys(spec.name for spec in environment.services))
        return self.prompts.render(
            "SMALL.md",
            environment=f"Environment: {environment.tag}{services and f', with {services} on localhost'}",
            language=self._language or "unknown",
            files=facts.overview.shallowest() if facts.overview else "run ls to see them",
        )

    def _describe(self, audience: Audience) -> str:
        environment, toolchains = audience.environment, audience.plan.toolchains if audience.plan else ()
        description = environment.description.strip().rstrip(".") or environment.image or "the host"
        for name in {each.value.name for each in toolchains}:  # The image's own version would mislead.
            description = re.sub(rf"(?i)^({re.escape(name)}\S*) [\d.]+", r"\1", description)
        return self.prompts.render(
            "ENVIRONMENT.md",
            tag=environment.tag,
            description=description,
            language=self._language or "unknown",
            network=self._describe_network(environment),
        )

    def _installed(self, audience: Audience, facts: Facts) -> str:
        """Says what is installed, how the project is imported, and how its tests run."""
        plan, environment, checker = audience.plan, audience.environment, audience.spec.checker
        is_bare = not (plan or environment.setup.commands or environment.dockerfile)
        is_bare = is_bare and environment.image.startswith(SHIPPED_PREFIX)  # Another image may hold anything.
        # Ignored folders such as node_modules are there in place, or if the user includes them.
        has_ignored = audience.spec.workarea.is_mounted or self._invocation.config.workarea_config.include
        command = (plan and plan.test_command) or facts.test_command
        return _sentences(
            plan and _setup(plan, audience.tools, self.prompts),
            is_bare and not has_ignored and self.prompts.render("NO_SETUP.md"),
            is_bare and facts.overview and facts.overview.has_src_layout and "Import it with PYTHONPATH=src.",
            not (checker and checker.command == command) and _test_command(command),
        )

    def _describe_skills(self, audience: Audience, facts: Facts) -> str:
        if "loadSkill" not in audience.tools:
            return ""
        paths = facts.overview.paths if facts.overview else None
        unsuited = unsuited_built_ins(paths, has_index=facts.has_index, has_memory=facts.has_memory)
        return self._skills().prompt(audience.window // 12, unsuited)


def describe_setup(plan: SetupPlan | None, tools: Collection[str], prompts: Prompts) -> str:
    """Tells a model what setup installs, how to get more, and how to run the tests."""
    return _sentences(_setup(plan, tools, prompts), _test_command(plan.test_command)) if plan else ""


def _setup(plan: SetupPlan, tools: Collection[str], prompts: Prompts) -> str:
    installed = [str(each.value) for each in plan.toolchains] + [each.value for each in plan.packages]
    installed += ["the project's dependencies"] if plan.install else []
    installed += ["the project itself, built in place"] if plan.build else []
    return _sentences(
        bool(installed) and prompts.render("SETUP.md", installed=", ".join(installed)),
        "installDependencies" in tools and prompts.render("SETUP_TOOL.md"),
    )


def _test_command(line: str) -> str:
    return line and f"The test command is: {shorten(line, _COMMAND_CHARACTERS)}"


def _has_topics(context: ToolContext) -> bool:
    try:
        return bool(context.service(Memory).topics())
    except StoreError as error:
        logs.debug(f"The prompt says nothing of memory: {error}")
        return False


def _sentences(*parts: object) -> str:
    """Joins the parts that are text. The others are conditions that did not hold."""
    return " ".join(part for part in parts if isinstance(part, str) and part)


def _paragraphs(*parts: object) -> str:
    return "\n\n".join(part for part in parts if isinstance(part, str) and part)
