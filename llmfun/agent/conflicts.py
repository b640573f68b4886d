"""Tells a model which files conflict, and how each kind of conflict is resolved."""

from collections.abc import Iterable

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.state import ChangeState
from llmfun.config.prompts import Prompts
from llmfun.project.paths import capped, shown

_MAX_NAMED = 30


class ConflictNews:
    """Remembers which conflicts one turn's model has heard of."""

    def __init__(self, changes: ChangeSet, prompts: Prompts) -> None:
        self._changes, self._prompts = changes, prompts
        self._told: set[str] = set()

    def mark_told(self, paths: Iterable[str]) -> None:
        self._told.update(paths)

    async def take(self) -> str:
        """Returns a message that lists the open conflicts if any is new to the model, else ""."""
        advice = await self._changes.look(conflict_advice)
        is_news, self._told = not self._told.issuperset(advice), set(advice)
        return conflict_message(advice, self._prompts) if is_news else ""


def conflict_advice(state: ChangeState) -> dict[str, str]:
    def advice(path: str, beside: str) -> str:
        if beside:
            return f"the other version is {shown(beside)}. Keep the right one, and delete that file."
        if path not in state.base:
            return "remove any conflict markers. If it has none, one side deleted it: delete it, or edit it."
        if state.base[path] == state.head.get(path):
            return "you deleted it, and the user edited it. Delete it again, or edit it to keep it."
        return "both versions are between <<<<<<< and >>>>>>> lines. Join them, and remove the markers."

    return {path: advice(path, beside) for path, beside in state.conflicts.items()}


def conflict_message(advice: dict[str, str], prompts: Prompts) -> str:
    lines = capped([f"{shown(path)}: {advice[path]}" for path in sorted(advice)], _MAX_NAMED)
    return prompts.render("nudges/conflicts.md", conflicts="\n".join(f"- {line}" for line in lines))
