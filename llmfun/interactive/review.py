"""Apply, discard and undo, for the slash commands and the review screen."""

from collections.abc import Sequence

from llmfun.changes.branch import BranchRequest, apply_to_branch
from llmfun.changes.reviewing.render import Line, call_out_lines
from llmfun.interactive.blocks import Note
from llmfun.interactive.navigator import Navigator
from llmfun.interactive.transcript import Transcript
from llmfun.project.paths import listed
from llmfun.text import counted


class ReviewActions:
    """Actions on the open chat session. Each posts a one-line summary to the chat, and returns it."""

    def __init__(self, chats: Navigator, transcript: Transcript) -> None:
        self._chats, self._transcript = chats, transcript

    async def apply(self, paths: Sequence[str], *, markers: bool = False) -> str:
        written = await self._chats.current.with_changes(lambda it: it.apply(paths, markers=markers))
        names = listed([file.path for file in written])
        summary = f"Applied {counted(len(written), 'change')}: {names}." if written else "Nothing to apply."
        await self._chats.count_unapplied()
        self._transcript.add(Note([Line(summary, "green" if written else ""), *call_out_lines(written)]))
        return summary

    async def apply_to_branch(self, request: BranchRequest, paths: Sequence[str], *, markers: bool) -> str:
        made = await self._chats.current.with_changes(
            lambda it: apply_to_branch(it, request, paths, markers=markers)
        )
        summary = Line(made.summary(), "green" if made.commits else "")
        self._transcript.add(Note([*made.commit_lines(), summary, *call_out_lines(made.files)]))
        return summary.text

    async def discard(self, paths: Sequence[str]) -> str:
        dropped = await self._chats.current.with_changes(lambda it: it.discard(paths))
        summary = f"Discarded the changes to {listed(dropped)}." if dropped else "Nothing to discard."
        await self._chats.count_unapplied()
        self._transcript.note(summary)
        return summary

    async def undo(self) -> str:
        runner = await self._chats.runner()
        before = len(self._transcript.blocks)
        summary = f"Undid turn {await runner.undo()}."
        self._chats.show(then=self._transcript.blocks[before:])  # Keeps the undo's own warnings.
        self._transcript.note(summary)
        return summary
