"""Slash commands that choose what the next turns run with. Their choices last until llmfun ends."""

import asyncio
import json
from collections.abc import Iterable
from typing import Any

from llmfun.changes.render import Line
from llmfun.errors import UsageError
from llmfun.interactive.blocks import Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command
from llmfun.tui.rows import one_line

# A request is built from these, so replacing one would break the conversation.
_RESERVED = ("messages", "input", "tools", "stream", "system", "instructions", "model")
_DESCRIPTION_CELLS = 160


def _models(chat: Controller) -> list[str]:
    return [each.label for each in chat.app.config.code_models]


def _environments(chat: Controller) -> list[str]:
    return [each.tag for each in chat.app.catalog.all()]


@command("List the models, or choose by number or name.", argument="[NAME]", choices=_models)
async def model(chat: Controller, name: str) -> None:
    listed = _models(chat)
    if not name:
        rows = [(str(number), label, label == chat.model.name) for number, label in enumerate(listed)]
        _list(chat, rows if chat.model.name in listed else [*rows, ("-", chat.model.name, True)])
        return
    if name.isdecimal() and int(name) >= len(listed):
        raise UsageError(f"There is no model number {name}. /model lists them.")
    chat.model = chat.app.model(name)
    chat.status.model, chat.status.window = chat.model.name, 0
    chat.say(f"The model is now {chat.model.name}.")


@command("List the environments, or choose one.", argument="[TAG]", choices=_environments)
async def env(chat: Controller, tag: str) -> None:
    if tag:
        chat.status.environment = chosen = chat.app.catalog.get(tag)
        chat.say(f"The environment is now {chosen.tag}. {chat.app.egress.describe(chosen)}")
    else:
        current = chat.status.environment.tag
        _list(
            chat, [(it.tag, it.description or it.image, it.tag == current) for it in chat.app.catalog.all()]
        )


@command("Let commands reach a host.", argument="HOST[:PORT]", timing="at once")
async def allow(chat: Controller, patterns: str) -> None:
    chat.questions.allow(patterns.split())


@command("Set a request parameter; with no value, unset it.", name="set", argument="[KEY VALUE]")
async def set_parameter(chat: Controller, argument: str) -> None:
    key, *value = argument.split(maxsplit=1) or [""]
    if key in _RESERVED:
        raise UsageError(f"llmfun fills in {key} itself. Try a parameter such as temperature, or /model.")
    if value:
        chat.parameters[key] = parse_value(value[0])
    elif key in chat.parameters:
        del chat.parameters[key]
    elif key:
        raise UsageError(f"{key} is not set. To set it, type: /set {key} VALUE")
    lines = [f"{name} = {json.dumps(each, ensure_ascii=False)}" for name, each in chat.parameters.items()]
    chat.say("\n".join(lines) or "No request parameter is set.")


@command("List the skills.", timing="at once")
async def skills(chat: Controller, _: str) -> None:
    found = await asyncio.to_thread(lambda: chat.app.skills.all())
    _list(chat, [(each.name, one_line(each.description, _DESCRIPTION_CELLS), False) for each in found])


@command("Read AGENTS.md again.")
async def refresh_agent_md(chat: Controller, _: str) -> None:
    runner = await chat.runner()
    chat.app.prompt_builder.reread_instructions()
    runner.agent.window.rebuild_prompt()
    chat.say("The next request has the project's instructions as they are now.")


def parse_value(text: str) -> Any:
    """JSON keeps its type, so 4096 is an integer and 0.7 a float. Anything else is a string."""
    try:
        value = json.loads(f"0{text}" if text[0] == "." and text[1:].isdecimal() else text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


def _list(chat: Controller, rows: Iterable[tuple[str, str, bool]]) -> None:
    """Each row is a name, a description, and whether it is the one in use."""
    table = list(rows)
    width = max((len(name) for name, _, _ in table), default=0)
    lines = [
        Line(f"{'*' if used else '-'} {name:<{width}}  {text}", "bold" if used else "")
        for name, text, used in table
    ]
    chat.transcript.add(Note(lines or [Line("There are none.")]))
