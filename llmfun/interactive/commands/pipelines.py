"""Slash commands that run pipelines."""

from functools import partial

from llmfun.agent.session import SessionRunner
from llmfun.changes.reviewing.render import Line
from llmfun.events import Result
from llmfun.interactive.blocks import DIFF_STYLES, Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command
from llmfun.pipeline.nodes import Approval, ApprovalRequest
from llmfun.pipeline.run import run_pipeline, unfinished_pipeline


@command("Design and plan, under plan/. Alone, it resumes.", argument="[TASK]")
async def plan(chat: Controller, task: str) -> None:
    await chat.run_turn(partial(_run, chat, "plan", task))


@command("Code, test and review. Alone, it resumes.", argument="[TASK]")
async def code(chat: Controller, task: str) -> None:
    await chat.run_turn(partial(_run, chat, "code", task))


@command("Run any pipeline.", argument="NAME [TASK]", choices=lambda app, _: app.library.names("pipelines"))
async def pipeline(chat: Controller, argument: str) -> None:
    name, *task = argument.split(maxsplit=1)
    await chat.run_turn(partial(_run, chat, name, "".join(task)))


async def resume(chat: Controller, runner: SessionRunner) -> Result:
    """Resumes the last task. An unfinished pipeline resumes as a pipeline, so that no gate is skipped."""
    if source := unfinished_pipeline(runner):
        return await _run(chat, source, "", runner)
    return await runner.run_turn(None)


async def _run(chat: Controller, name: str, task: str, runner: SessionRunner) -> Result:
    pool = chat.app.pool(runner.session)
    return await run_pipeline(runner, pool, name, task or None, approve=partial(_approve, chat))


async def _approve(chat: Controller, question: ApprovalRequest) -> Approval:
    lines, in_diff = [], False
    for text in question.details.split("\n"):
        in_diff = in_diff or text.startswith("@@")
        lines.append(Line(text, DIFF_STYLES.get(text[:1], "") if in_diff else ""))
    chat.transcript.add(Note(lines))
    return Approval(*await chat.questions.ask(f"{question.node}: {question.text}"))
