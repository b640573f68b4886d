"""Offers setup once in each project that needs it, and remembers the answer."""

import asyncio

from llmfun.interactive.controller import Controller
from llmfun.interactive.questions import Question
from llmfun.project.root import Project
from llmfun.sessions.jsonfile import Fields, JsonFile


class _Offer(Fields):
    made: bool = False
    accepted: bool = False


def offer_record(project: Project) -> JsonFile[_Offer]:
    return JsonFile(project.store_dir / "setup" / "offer.json", _Offer)


def offer_setup(chat: Controller) -> None:
    """Asks the question, or acts on an earlier yes. A `sandboxConfig.setup` of either value wins."""
    if chat.app.config.sandbox_config.setup is not None:
        return
    record = offer_record(chat.app.project)

    async def ask() -> None:
        if not (sources := await asyncio.to_thread(chat.app.setup_settings.needed_by)):
            return
        await asyncio.to_thread(record.update, made=True)
        text = (
            f"Install the dependencies in {sources}, now and whenever you open this project here (--setup)? "
            "Their install scripts run in a container that can reach the package registries."
        )
        chat.questions.open.append(Question(text, on_answer))

    def on_answer(yes: bool, _: str) -> None:
        if yes:
            chat.queue.add("setup", accept, "regardless")

    async def accept() -> None:
        await asyncio.to_thread(record.update, accepted=True)
        await _turn_on(chat)

    if (earlier := record.read()).accepted:
        chat.queue.add("setup", lambda: _turn_on(chat), "regardless")
    elif not earlier.made:
        chat.app.setup_settings.may_hint = False
        chat.queue.spawn(ask)


async def _turn_on(chat: Controller) -> None:
    await chat.chats.current.close_runner()
    await asyncio.to_thread(chat.app.turn_on_setup)
    chat.status.environment = chat.app.catalog.default
    chat.say("Setup is on, and runs before the first command. `sandboxConfig.setup: false` turns it off.")
