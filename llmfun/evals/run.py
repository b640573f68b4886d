"""Makes one run of a case or of a trigger query, in a workarea of its own, and grades it."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Self

from llmfun.agent.context.summarizer import transcript
from llmfun.changes.changeset import ChangeSet
from llmfun.config.schema import Config
from llmfun.errors import BudgetSpent, ExitCode, ModelError, ToolError, UsageError
from llmfun.evals.bench import AppBench, Benches
from llmfun.evals.judge import Judge
from llmfun.evals.results import Grade, Output, Run, RunError
from llmfun.evals.subject import Offer, SubjectRun, ask
from llmfun.sandbox.base import Command, CommandResult
from llmfun.skills.activity import Activity, Observer
from llmfun.skills.cases import LoadedCase
from llmfun.skills.files import SkillFile, files_of, read_part, skill_dir
from llmfun.skills.scripts import ScriptCall, environment_for, place, place_skill, run_script
from llmfun.skills.skill import Skill
from llmfun.text import cut_middle
from llmfun.workarea.base import Workarea

TRIGGER_STEPS = 5
TRIGGER_SECONDS = 300
_RESULTS = ".llmfun/results"
_KEPT_OUTPUT = 1 << 20
_SHOWN_OUTPUT = 2000
_KEPT_FILES, _KEPT_FILE_BYTES = 50, 2 << 20  # For all the files of one run.
_KEPT_TEXT = 100_000
# Runs a command with each process's id in $pid and its session's in $4. The worker is process 1 only
# in a container that has no other processes than its own.
_EACH_PROCESS = (
    "[ $PPID != 1 ] || for each in /proc/[0-9]*; do read -r line < $each/stat || continue; "
    "pid=${line%% *}; set -- ${line##*) }; "
)
# The agent can write to the folder that comes first in PATH, and must not replace a check's `grep`.
_SYSTEM_FIRST = (
    'own=$HOME/.local/bin; PATH=":$PATH:"; PATH=${PATH%%:"$own":*}:${PATH#*:"$own":}; PATH=${PATH#:}$own; '
)


@dataclass(frozen=True)
class Runner:
    """Runs the cases of one skill. Setup and checks get the same files whatever the agent is offered."""

    benches: Benches
    skill: Skill
    files: Mapping[str, SkillFile]
    answers: Mapping[str, SkillFile]  # The files of its cases, which go in once the work is done.
    judge_model: str | None = None

    @classmethod
    def of(cls, benches: Benches, skill: Skill, judge_model: str | None = None) -> Self:
        config = benches.invocation.config
        files = files_of(skill, config)
        whole = read_part(skill, skill.folder, config) if skill.folder else {}
        answers = {name: file for name, file in whole.items() if name not in files}
        return cls(benches, skill, files, answers, judge_model)

    async def run_case(self, case: LoadedCase, offer: Offer | None = None) -> Run:
        """With no `offer` it is a test, in which the skill lies in the workarea from the start.

        The case's own errors are in the result. General ones, such as no Docker, are raised.
        """
        try:
            async with self.benches.open(case.inputs) as bench:
                if failure := await self._set_up(bench, case, keep_skill=not offer):
                    return Run(error=RunError(failure))
                run, result = await self._work(bench, case, offer)
                return run if run.error or run.grades else await self._grade(bench, case, run, result)
        except (UsageError, ToolError) as error:
            return Run(error=RunError(str(error), error.exit_code))

    async def run_query(self, query: str, offer: Offer) -> Run:
        """Gives the agent a task until it loads the skill, ends, or has had its steps."""
        limits = self._config.agent
        steps = limits.max_steps if "max_steps" in limits.model_fields_set else TRIGGER_STEPS
        limits = limits.model_copy(
            update={"max_steps": steps, "max_time": limits.max_time or TRIGGER_SECONDS}
        )
        async with self.benches.open({}) as bench:
            bench.workarea.select(environment_for(self.skill, bench.workarea).tag)
            observer = await Observer.start(bench.workarea, bench.egress)
            attempt = await ask(bench, offer, query, limits, until_loaded=True)
            run, outcome = (
                _run_of(attempt, await observer.activity(), bench.app.launcher.mask),
                attempt.outcome,
            )
        is_cut_short = outcome.status == "budget" and not attempt.had_all_steps
        if not attempt.loaded and (is_cut_short or outcome.status == "error"):
            return replace(run, error=RunError(outcome.error or "", outcome.exit_code))
        return run

    @property
    def _config(self) -> Config:
        return self.benches.invocation.config

    async def _set_up(self, bench: AppBench, case: LoadedCase, *, keep_skill: bool) -> str | None:
        bench.workarea.select(environment_for(self.skill, bench.workarea).tag)
        if not (case.spec.setup or keep_skill):
            return None
        await place_skill(bench.workarea, self.files, skill_dir(self.skill))
        if case.spec.setup and (
            failure := _failure("The setup", await self._shell(bench, case, case.spec.setup))
        ):
            return failure
        if not keep_skill:
            await self._remove_skill(bench)
        return None

    async def _remove_skill(self, bench: AppBench) -> None:
        folder = skill_dir(self.skill)
        await place(bench.workarea, {}, folder)  # Or the next container would get the files again.
        result = await (await bench.workarea.sandbox()).run(Command(f"rm -rf {shlex.quote(folder)}"))
        if failure := _failure(f"Removing {folder}", result):
            raise ToolError(failure)

    async def _work(
        self, bench: AppBench, case: LoadedCase, offer: Offer | None
    ) -> tuple[Run, CommandResult]:
        """Runs the script or the agent. The run has a grade only if it has failed already."""
        spec, mask = case.spec, bench.app.launcher.mask
        observer = await Observer.start(bench.workarea, bench.egress)
        if spec.script:
            call = ScriptCall(spec.script, spec.args, spec.timeout, _KEPT_OUTPUT)
            result = await run_script(self.skill, call, bench.workarea)
            run = Run(activity=await observer.activity(), seconds=result.seconds)
            failure = _failure("The script", result, spec.exit_code)
            return _failed(run, "The script ends as expected", failure), result
        async with _ending_new_processes(bench.workarea) if offer else nullcontext():
            attempt = await ask(bench, offer or Offer(self.skill), spec.prompt, self._config.agent)
        outcome, activity = attempt.outcome, await observer.activity()
        outputs = await asyncio.to_thread(_outputs, bench.workarea.changes, activity, mask)
        run = replace(_run_of(attempt, activity, mask), outputs=outputs)
        result = CommandResult(outcome.exit_code, outcome.answer, outcome.error or "", attempt.seconds)
        failure = _failure("The agent", result, spec.exit_code)
        if failure and (outcome.status == "error" or (outcome.status == "budget" and self.benches.is_spent)):
            return replace(run, error=RunError(failure, outcome.exit_code)), result
        return _failed(run, "The agent ends as expected", failure), result

    async def _grade(self, bench: AppBench, case: LoadedCase, run: Run, result: CommandResult) -> Run:
        run = replace(run, grades=tuple(await self._check(bench, case, result)))
        if not case.spec.expectations:
            return run
        judge = Judge(bench.app.model(self.judge_model), bench.app.prompts)
        try:
            run = replace(run, grades=(*run.grades, *await judge.grade(case, run)))
        except (ModelError, BudgetSpent) as error:
            run = replace(run, error=RunError(str(error), error.exit_code))
        return replace(run, judge_usage=judge.usage)

    async def _check(self, bench: AppBench, case: LoadedCase, result: CommandResult) -> list[Grade]:
        if not (scripts := [script for script in case.spec.check if script.strip()]):
            return []
        if case.spec.prompt:  # The agent may have changed a script that the check runs.
            await self._remove_skill(bench)
            await place_skill(bench.workarea, self.files, skill_dir(self.skill))
        await place(bench.workarea, self.answers, skill_dir(self.skill))
        streams = {"stdout": result.stdout, "stderr": result.stderr}
        files = {name: SkillFile(text.encode(errors="replace")) for name, text in streams.items()}
        await place(bench.workarea, files, _RESULTS)
        actor, grades = "The agent" if case.spec.prompt else "The script", []
        prelude = _SYSTEM_FIRST if case.spec.prompt else ""
        for script in scripts:
            failure = _failure("The check", await self._shell(bench, case, [script], prelude))
            evidence = f"{failure}\n{actor} printed:\n{_output(result) or '(nothing)'}" if failure else ""
            grades.append(Grade(script.strip(), not failure, "command", bench.app.launcher.mask(evidence)))
        return grades

    async def _shell(
        self, bench: AppBench, case: LoadedCase, scripts: Sequence[str], prelude: str = ""
    ) -> CommandResult:
        """Runs scripts in the workarea until one fails. The shell's trace shows where."""
        paths = {"DIR": skill_dir(self.skill), "STDOUT": f"{_RESULTS}/stdout", "STDERR": f"{_RESULTS}/stderr"}
        variables = " ".join(f'SKILL_{name}="$PWD"/{shlex.quote(path)}' for name, path in paths.items())
        line = " && ".join(f"{variables} sh -exc {shlex.quote(script)}" for script in scripts)
        return await (await bench.workarea.sandbox()).run(Command(prelude + line, case.spec.timeout))


@asynccontextmanager
async def _ending_new_processes(workarea: Workarea) -> AsyncIterator[None]:
    """Ends what the block leaves running, which could read the answers once the checks have them."""
    tag = workarea.current.tag
    earlier = await (await workarea.sandbox(tag)).run(Command(f"{_EACH_PROCESS}echo $4; done"))
    yield
    spared = "|".join(["$$", *filter(str.isdigit, earlier.stdout.split())])
    line = f"{_EACH_PROCESS}case $4 in {spared}) ;; *) kill -9 $pid;; esac; done"
    await (await workarea.sandbox(tag)).run(Command(line))


def _run_of(attempt: SubjectRun, activity: Activity, mask: Callable[[str], str]) -> Run:
    # The skill's own instructions are left out, as they could talk the judge into a pass.
    entries = (entry for entry in attempt.entries if "skill" not in entry.notes)
    return Run(
        loaded=attempt.loaded,
        could_load=attempt.could_load,
        answer=cut_middle(mask(attempt.outcome.answer), _KEPT_TEXT),
        transcript=cut_middle(mask(transcript(entries)), _KEPT_TEXT),
        activity=activity,
        usage=attempt.usage,
        steps=attempt.steps,
        seconds=attempt.seconds,
    )


def _outputs(changes: ChangeSet, activity: Activity, mask: Callable[[str], str]) -> tuple[Output, ...]:
    outputs, room = [], _KEPT_FILE_BYTES
    for path in [path for path, status in activity.files.items() if status in ("added", "modified")][
        :_KEPT_FILES
    ]:
        data = changes.read(path)
        output = Output(path, data if data is not None and len(data) <= room else None)
        room -= len(output.data or b"")
        outputs.append(output if (text := output.text) is None else Output(path, mask(text).encode()))
    return tuple(outputs)


def _failed(run: Run, text: str, failure: str | None) -> Run:
    return replace(run, grades=(Grade(text, False, "command", failure),)) if failure else run


def _failure(actor: str, result: CommandResult, expected: int = ExitCode.FINISHED) -> str | None:
    if result.ending != "exited":
        return f"{actor} was stopped: {result.ending.replace('_', ' ')}.\n{_output(result)}".rstrip()
    if result.exit_code != expected:
        return f"{actor} exited with {result.exit_code:d}, not {expected:d}.\n{_output(result)}".rstrip()
    return None


def _output(result: CommandResult) -> str:
    parts = (result.stdout[-_SHOWN_OUTPUT:], result.stderr[-_SHOWN_OUTPUT:], *result.notes)
    return "\n".join(part.rstrip() for part in parts if part.strip())
