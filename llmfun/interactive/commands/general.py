"""Slash commands for the turn and the program itself."""

from llmfun.changes.reviewing.render import Line
from llmfun.interactive.blocks import Note
from llmfun.interactive.commands.pipelines import resume
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command


@command("List the commands and keys.", name="help", timing="at once")
async def show_help(chat: Controller, _: str) -> None:
    keys = (Line(f"{key:<12}  {effect}") for key, effect in chat.reports.keys)
    chat.transcript.add(Note([*keys, Line(""), *chat.commands.help_lines()]))


@command("Leave. The work is kept.", name="quit", aliases=("q", "exit"), timing="at once")
async def leave(chat: Controller, _: str) -> None:
    chat.quit()


@command("Stop the turn.", timing="at once")
async def stop(chat: Controller, _: str) -> None:
    if not chat.stop():
        chat.say("No turn is running.")


@command("Go on with the last task.", name="continue", aliases=("c", "cont"))
async def go_on(chat: Controller, _: str) -> None:
    await chat.run_turn(lambda runner: resume(chat, runner))


@command("Summarize the older part of the conversation.")
async def compact(chat: Controller, _: str) -> None:
    await chat.run_turn(lambda runner: runner.compact())


@command("Show what fills the model's window.", timing="at once")
async def context(chat: Controller, _: str) -> None:
    await chat.reports.show_context()


@command("Show or hide nudges, debug lines and tracebacks.", timing="at once")
async def debug(chat: Controller, _: str) -> None:
    chat.view.debug = not chat.view.debug
    chat.say(f"Debug output is {'on' if chat.view.debug else 'off'}.")
