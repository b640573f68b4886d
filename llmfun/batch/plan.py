"""Loads and validates each task's settings, under the same trust rules as a single run."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from llmfun import logs
from llmfun.batch.output import RESERVED_NAMES
from llmfun.batch.permissions import require_network_consent
from llmfun.batch.staleness import ProjectDigests
from llmfun.batch.task_list import TaskList, refuse
from llmfun.batch.tasks import RECEIPT, BatchTask
from llmfun.chat import Json
from llmfun.config.loader import user_config
from llmfun.config.sections.agent import AgentConfig
from llmfun.config.source import ON_DISK, CopiedInstructions
from llmfun.errors import LlmfunError, UsageError
from llmfun.invocation import Invocation
from llmfun.project.git.revisions import checkout_for, resolve_commit
from llmfun.project.root import Project
from llmfun.safefs import fold
from llmfun.text import revealed


@dataclass(frozen=True)
class Plan:
    listed: TaskList
    out: Path
    config_file: Path | None = None
    trusted_config: bool = False
    no_cwd_config: bool = False
    flags: Mapping[str, object] = field(default_factory=dict)
    _agent_settings: dict[tuple[object, ...], AgentConfig] = field(default_factory=dict, init=False)
    _in_place: set[tuple[object, ...]] = field(default_factory=set, init=False)
    _commits: dict[tuple[Path, str], str] = field(default_factory=dict, init=False)
    _schemas: dict[tuple[object, ...], Json | None] = field(default_factory=dict, init=False)
    _schema_files: dict[Path, Json] = field(default_factory=dict, init=False)

    def load(self, task: BatchTask) -> Invocation:
        """Loads a task's settings. Its own values override the flags. Warnings are left to `check`.

        The line's model and environment are not in force yet: see `with_choices`.
        """
        root, flags = self.listed.project_of(task), {**self.flags, **task.settings(), "agent.titles": False}
        if isinstance(for_all := self.flags.get("agent.protect"), list):  # A line can only add to these.
            flags["agent.protect"] = list(dict.fromkeys((*for_all, *(task.protect or ()))))
        if task.setup or task.setup_commands or task.packages or task.expose:
            require_network_consent(task, self._loaded(root, self.flags).config)
        invocation = self._loaded(root, flags)
        loaded = invocation.loaded
        if task.ref and loaded.config.sandbox_config.in_place:
            raise UsageError(
                "ref cannot be used with --in-place, which works on the files on disk. Drop one."
            )
        if task.ref and not (self.trusted_config or loaded.source.label):
            # The skills come from that commit, and `llmfun config trust` saw only those on disk.
            invocation = replace(invocation, loaded=replace(loaded, project_trusted=False))
        wants_receipt = loaded.config.agent.receipt and task.receipt is not False
        return with_receipt(invocation, self.out / task.id / RECEIPT if wants_receipt else None)

    def completed(self, task: BatchTask, invocation: Invocation) -> BatchTask:
        """Returns the task with all that it needs of this machine: its schema, and its inputs masked."""
        inputs = None
        if task.inputs:
            from llmfun.check.redaction import Redactor

            mask = Redactor(invocation.config, invocation.project.root).without_secrets
            inputs = {revealed(mask(name)): revealed(mask(text)) for name, text in task.inputs.items()}
        schema = self._usual_schema(task) if task.output_schema is None else task.output_schema
        return task.model_copy(update={"inputs": inputs, "output_schema": schema})

    def commit_of(self, task: BatchTask) -> str | None:
        """Returns the commit that the line's `ref` names. It is resolved once, as a branch can move."""
        if not task.ref:
            return None
        key = self.listed.project_of(task), task.ref
        if key not in self._commits:
            self._commits[key] = resolve_commit(checkout_for(key[0], "ref"), task.ref)
        return self._commits[key]

    def project_digest(self, task: BatchTask) -> str:
        """Identifies the files that the task would get now. It reads the project."""
        return self.commit_of(task) or self._digests.of(self.listed.project_of(task), self.load(task).config)

    def is_in_place(self, task: BatchTask) -> bool:
        """Answers by the settings that `check` loaded."""
        return self._kind_of(task) in self._in_place

    def check_digest(self, task: BatchTask) -> str | None:
        """Hashes what a task is judged by: its check, and `--output-schema`. Returns None without either."""
        agent = self._agent_of(task)
        terms: list[object] = []
        if agent.check:
            terms += [task.check or agent.check, sorted(agent.protect), agent.allow_test_changes]
        if task.output_schema is None and (schema := self._usual_schema(task)) is not None:
            terms.append(schema)
        return hashlib.sha256(json.dumps(terms).encode()).hexdigest()[:16] if terms else None

    @cached_property
    def max_cost(self) -> float | None:
        """The batch's one allowance. If trusted projects set different ones, it is the lowest."""
        return min(filter(None, (self._agent_of(task).max_cost for task in self._samples())), default=None)

    def check(self, check_settings: Callable[[BatchTask, Invocation], None]) -> None:
        """Raises one `UsageError` that names each problem once, with the first line that has it."""
        user_config(self.config_file)  # Raises first, so that its errors are not blamed on a task.
        problems: dict[str, BatchTask] = {}
        warnings: dict[str, None] = {}
        for task in self._samples():
            try:
                invocation = self.load(task)
                warnings |= dict.fromkeys(invocation.loaded.warnings)
                if invocation.config.sandbox_config.in_place:
                    self._in_place.add(self._kind_of(task))
                self._agent_settings[self._kind_of(task)] = invocation.config.agent
                invocation.loaded.require_check_for_its_flags()
                check_settings(task, _for_a_trial(task, invocation))
                self._usual_schema(task)
            except UsageError as error:
                problems.setdefault(str(error), task)
        for task in self.listed.tasks:
            try:
                self.commit_of(task)
                _check_schema(task)
            except LlmfunError as error:
                problems.setdefault(str(error), task)
        if self.flags.get("agent.receipt") and Path(str(self.flags["agent.receipt"])).name != RECEIPT:
            warnings[f"A batch writes a receipt for each task, as {self.out / 'ID' / RECEIPT}."] = None
        for warning in warnings:
            logs.warning(warning)
        for problem, task in (*self._misplaced(), *self._shared()):
            problems.setdefault(problem, task)
        refuse([f"{self.listed.where(task)}: {problem}" for problem, task in problems.items()])

    def _loaded(self, root: Path, flags: Mapping[str, object]) -> Invocation:
        return Invocation.for_project(
            root,
            config_file=self.config_file,
            trusted_config=self.trusted_config,
            no_cwd_config=self.no_cwd_config,
            flags=flags,
        )

    @cached_property
    def _digests(self) -> ProjectDigests:
        """Leaves out the list, or a change to one line would make every task on its project stale."""
        return ProjectDigests([self.out, self.listed.path.absolute()])

    def _agent_of(self, task: BatchTask) -> AgentConfig:
        return self._agent_settings.get(self._kind_of(task)) or self.load(task).config.agent

    def _usual_schema(self, task: BatchTask) -> Json | None:
        """Returns the schema of `--output-schema`. Its file is read once, as it may be a pipe."""
        if (kind := self._kind_of(task)) not in self._schemas:
            self._schemas[kind] = (
                self._read_schema(self.load(task)) if self._agent_of(task).output_schema else None
            )
        return self._schemas[kind]

    def _read_schema(self, invocation: Invocation) -> Json | None:
        from llmfun.tools.output_schema import OutputSchema

        config, source = invocation.config, invocation.loaded.source
        if not (path := config.agent.output_schema):
            return None
        if (name := source.original(path)) not in self._schema_files:
            self._schema_files[name] = OutputSchema.load(path, invocation.instructions_root, config).document
        return self._schema_files[name]

    def _samples(self) -> Iterable[BatchTask]:
        """Returns the first task of each kind."""
        found: dict[tuple[object, ...], BatchTask] = {}
        for task in self.listed.tasks:
            found.setdefault(self._kind_of(task), task)
        return found.values()

    def _kind_of(self, task: BatchTask) -> tuple[object, ...]:
        """Returns a task's project, model, sandbox and kind of check: all that can make settings invalid."""
        sandbox = [(key, str(value)) for key, value in task.settings().items() if "sandbox" in key]
        check = (bool(task.check), task.check == "auto", task.protect, task.allow_test_changes)
        choices = (task.model, task.environment, task.image, bool(task.ref))
        return (self.listed.project_of(task), *choices, *sandbox, *check, task.attempts, task.receipt)

    def _misplaced(self) -> Iterator[tuple[str, BatchTask]]:
        ids = {fold(task.id) for task in self.listed.tasks}
        out = self.out.resolve()
        for task in self.listed.tasks:
            root = self.listed.project_of(task)
            if fold(task.id) in RESERVED_NAMES:
                yield f"the id {task.id} is the name of a report. Choose another.", task
            if root == out or (root.is_relative_to(out) and fold(root.relative_to(out).parts[0]) in ids):
                yield f"results would be written into the project {root}. Choose another --out.", task

    def _shared(self) -> Iterator[tuple[str, BatchTask]]:
        """Yields a problem for each in-place task that shares its folder, as their changes would mix."""
        uses = Counter(map(self.listed.project_of, self.listed.tasks))
        for task in filter(self.is_in_place, self._samples()):
            root = self.listed.project_of(task)
            if uses[root] > 1 or any(parent in uses for parent in root.parents):
                yield f"with --in-place, each task needs a project of its own, but {root} is shared.", task


def _check_schema(task: BatchTask) -> None:
    if task.output_schema is None:
        return
    from llmfun.tools.output_schema import MAX_SCHEMA_BYTES, OutputSchema
    from llmfun.tools.schema_references import BadSchema
    from llmfun.tools.validation import json_flaw

    try:
        if flaw := json_flaw(task.output_schema):
            raise BadSchema(flaw)
        if len(json.dumps(task.output_schema, separators=(",", ":"))) > MAX_SCHEMA_BYTES:
            raise BadSchema(f"it is over the limit of {MAX_SCHEMA_BYTES >> 10} KiB")
        OutputSchema(task.output_schema)
    except BadSchema as error:
        raise UsageError(f"outputSchema cannot be used: {error}.") from None


def _for_a_trial(task: BatchTask, invocation: Invocation) -> Invocation:
    """Takes out what must not be read yet: the schema's file, and the test command of another commit."""
    check = invocation.config.agent.check
    is_detected_later = task.ref and check and check.strip() == "auto"
    return _with_agent(invocation, output_schema=None, check="false" if is_detected_later else check)


def in_copy(invocation: Invocation, copy: Project, instructions: Path, label: str) -> Invocation:
    """Moves a run to a copy of its project. With a `label`, it reads `instructions` for its own."""
    source = CopiedInstructions(copy.root, instructions, label) if label else ON_DISK
    # A copy has no history, so a workarea should not look for one and report it missing.
    config = invocation.config.with_section("workarea_config", max_history_mb=0)
    return Invocation(copy, replace(invocation.loaded, config=config, source=source))


def with_receipt(invocation: Invocation, path: Path | None) -> Invocation:
    return _with_agent(invocation, receipt=path)


def _with_agent(invocation: Invocation, **settings: object) -> Invocation:
    return invocation.with_config(invocation.config.with_section("agent", **settings))
