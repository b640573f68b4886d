"""Slash commands for chat sessions."""

import asyncio

from llmfun.changes.reviewing.render import Line
from llmfun.interactive.blocks import Note
from llmfun.interactive.controller import Controller
from llmfun.interactive.registry import command
from llmfun.interactive.session_list import UNTITLED
from llmfun.text import counted


@command("List the chat sessions.", timing="at once")
async def sessions(chat: Controller, _: str) -> None:
    lines = []
    for number, row in enumerate(await chat.chats.listing(), 1):
        is_open = row.session.id == chat.chats.current.session.id
        text = f"{'*' if is_open else ' '}{number:>3} {row.session.id}  {row.title}"
        lines.append(Line(f"{text} ({counted(row.messages, 'message')})", "bold" if is_open else ""))
    chat.transcript.add(Note(lines))


@command("Open a chat session by number, id or title.", argument="REF", timing="regardless")
async def switch(chat: Controller, reference: str) -> None:
    session = await asyncio.to_thread(chat.app.sessions.find, reference)
    await chat.chats.switch(session)
    chat.transcript.note(f"Now in: {session.meta.read().title or UNTITLED}", "dim")


@command("Start a new chat session.", timing="regardless")
async def new(chat: Controller, _: str) -> None:
    await chat.chats.switch()
    chat.transcript.note("This is a new chat session.", "dim")


@command("Give this chat session a title.", argument="TITLE", timing="at once")
async def rename(chat: Controller, title: str) -> None:
    await chat.chats.rename(title)
    chat.say(f"Renamed to: {title}")


@command("Delete a chat session. Repeat to confirm.", argument="[REF]")
async def delete(chat: Controller, reference: str) -> None:
    chats = chat.chats
    session = (
        await asyncio.to_thread(chat.app.sessions.find, reference) if reference else chats.current.session
    )
    title = session.meta.read().title or UNTITLED
    if chats.pending_delete == session.id:
        chats.pending_delete = None
        await chats.delete(session)
        chat.say(f"Deleted: {title}")
    else:
        chats.pending_delete = session.id
        question = f'Delete "{title}"? {await chats.loss_on_delete(session)}'.rstrip()
        chat.transcript.note(f"{question} Repeat the command to confirm.", "yellow")


@command("Empty the conversation. Changes to files stay.")
async def clear(chat: Controller, _: str) -> None:
    await (await chat.chats.runner()).clear()
    chat.chats.show()
    chat.transcript.note("The conversation is empty.", "dim")
