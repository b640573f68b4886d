"""Slash commands that choose what the next turns run with. Their choices last until llmfun ends."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from llmfun.app import App
from llmfun.changes.reviewing.render import Line
from llmfun.errors import UsageError
from llmfun.interactive.blocks import Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command
from llmfun.interactive.view import Status
from llmfun.text import shorten

# A request is built from these, so replacing one would break the conversation.
_RESERVED = ("messages", "input", "tools", "stream", "system", "instructions", "model")
_DESCRIPTION_CHARACTERS = 160


def _models(app: App, _: Status) -> list[str]:
    return [each.label for each in app.config.code_models]


def _environments(app: App, _: Status) -> list[str]:
    return [each.tag for each in app.catalog.all()]


@command("List the models, or choose by number or name.", argument="[NAME]", choices=_models)
async def model(chat: Controller, name: str) -> None:
    listed, current = _models(chat.app, chat.status), chat.status.model
    if not name:
        rows = [(str(number), label, label == current) for number, label in enumerate(listed)]
        _list(chat, rows if current in listed else [*rows, ("-", current, True)])
        return
    if name.isdecimal() and int(name) >= len(listed):
        raise UsageError(f"There is no model number {name}. /model lists them.")
    chat.overrides.model = chosen = chat.app.model(name)
    chat.status.model, chat.status.window = chosen.name, 0
    chat.say(f"The model is now {chosen.name}.")


@command("List the environments, or choose one.", argument="[TAG]", choices=_environments)
async def env(chat: Controller, tag: str) -> None:
    if tag:
        chat.status.environment = chosen = chat.app.catalog.get(tag)
        chat.say(f"The environment is now {chosen.tag}. {chat.app.describe_network(chosen)}")
    else:
        current = chat.status.environment.tag
        _list(
            chat, [(it.tag, it.description or it.image, it.tag == current) for it in chat.app.catalog.all()]
        )


@command("Let commands reach a host.", argument="HOST[:PORT]", timing="at once")
async def allow(chat: Controller, patterns: str) -> None:
    chat.allow(patterns.split())


@command("Show a sandbox's port on this machine, or list them.", argument="[PORT]", timing="at once")
async def expose(chat: Controller, mappings: str) -> None:
    ports = chat.app.exposed_ports
    if not mappings:
        chat.say("\n".join(ports.shown) or "No port is exposed. To show one, type: /expose 8000")
    elif not chat.status.environment.is_confined:
        raise UsageError("This environment has no container, so its servers are on this machine already.")
    for mapping in mappings.replace(",", " ").split():
        await ports.add(mapping)
        if runner := chat.chats.current.runner:
            runner.agent.preamble.rebuild()  # The system prompt lists the exposed ports.


@command("Set a request parameter; with no value, unset it.", name="set", argument="[KEY VALUE]")
async def set_parameter(chat: Controller, argument: str) -> None:
    key, *value = argument.split(maxsplit=1) or [""]
    parameters = chat.overrides.parameters
    if key in _RESERVED:
        raise UsageError(f"llmfun fills in {key} itself. Try a parameter such as temperature, or /model.")
    if value:
        parameters[key] = _parse_value(value[0])
    elif key in parameters:
        del parameters[key]
    elif key:
        raise UsageError(f"{key} is not set. To set it, type: /set {key} VALUE")
    lines = [f"{name} = {json.dumps(each, ensure_ascii=False)}" for name, each in parameters.items()]
    chat.say("\n".join(lines) or "No request parameter is set.")


@command("List the skills.", timing="at once")
async def skills(chat: Controller, _: str) -> None:
    found = await asyncio.to_thread(lambda: chat.app.skills.all())
    _list(chat, [(each.name, shorten(each.description, _DESCRIPTION_CHARACTERS), False) for each in found])


@command("Read AGENTS.md again.")
async def refresh_agent_md(chat: Controller, _: str) -> None:
    runner = await chat.chats.runner()
    chat.app.prompt_builder.reread_instructions()
    runner.agent.preamble.rebuild()
    chat.say("The next request has the project's instructions as they are now.")


def _parse_value(text: str) -> Any:
    """Reads JSON, so that 4096 is an integer and 0.7 a float. Anything else stays a string."""
    try:
        value = json.loads(f"0{text}" if text[0] == "." and text[1:].isdecimal() else text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return value


def _list(chat: Controller, rows: Sequence[tuple[str, str, bool]]) -> None:
    """Shows a table. Each row is a name, a description, and True for the one in use."""
    width = max((len(name) for name, _, _ in rows), default=0)
    lines = [
        Line(f"{'*' if used else '-'} {name:<{width}}  {text}", "bold" if used else "")
        for name, text, used in rows
    ]
    chat.transcript.add(Note(lines or [Line("There are none.")]))
