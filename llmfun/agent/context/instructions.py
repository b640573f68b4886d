"""The guides from the git root down to the project, made to fit the system prompt."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from llmfun.agent.context.summarizer import Charge, Summarizer
from llmfun.agent.context.tokens import BYTES_PER_TOKEN, estimate_text
from llmfun.project.guides import Guide, Guides
from llmfun.project.paths import listed, shown
from llmfun.safefs import write_atomically
from llmfun.text import size_of

_KEPT_SUMMARIES = 8
_LEAST_SHARE_TOKENS = 40


@dataclass(frozen=True)
class Instructions:
    guides: Guides
    cache_dir: Path

    @property
    def name(self) -> str:
        """Names the files, as in `AGENTS.md`."""
        return listed(sorted({Path(guide.path).name for guide in self.guides.top}))

    @property
    def text(self) -> str:
        return "\n\n".join(self._heading(guide) + guide.text for guide in self.guides.top)

    def fitted(self, tokens: int) -> str:
        """Returns the whole text if it fits, else its summary once there is one, else each file's start."""
        if estimate_text(self.text) <= tokens:
            return self.text
        if self._summary_path.exists():
            summary = self._summary_path.read_text("utf-8", "replace")
            return _shortened(summary, tokens, self._readable(self.guides.top[-1]))
        nearest = self.guides.top[-max(tokens // _LEAST_SHARE_TOKENS, 1) :]
        parts: dict[Guide, str] = {}
        for guide in sorted(nearest, key=lambda guide: size_of(guide.text)):  # A short one leaves more.
            share = max(tokens, 0) // (len(nearest) - len(parts))
            parts[guide] = cut(self._heading(guide) + guide.text, share, self._readable(guide))
            tokens -= estimate_text(parts[guide])
        return "\n\n".join(parts[guide] for guide in nearest)

    def needs_summary(self, tokens: int) -> bool:
        return estimate_text(self.text) > tokens and not self._summary_path.exists()

    async def summarize(self, summarizer: Summarizer, tokens: int, charge: Charge) -> None:
        summary = await summarizer.summarize("INSTRUCTIONS_SUMMARY.md", self.text, tokens, charge)
        write_atomically(self._summary_path, summary.encode())
        for path in sorted(self.cache_dir.glob("*.md"), key=lambda p: p.stat().st_mtime)[:-_KEPT_SUMMARIES]:
            path.unlink(missing_ok=True)

    def forget_summary(self) -> None:
        self._summary_path.unlink(missing_ok=True)

    @property
    def _summary_path(self) -> Path:
        return self.cache_dir / f"{hashlib.sha256(self.text.encode(errors='replace')).hexdigest()}.md"

    def _heading(self, guide: Guide) -> str:
        if not any(each.folder for each in self.guides.top):
            return ""
        where = (
            "above the project, and not in your workarea" if guide.folder else "which outranks those above"
        )
        return f"[{shown(guide.path)}, {where}]\n"

    def _readable(self, guide: Guide) -> str:
        return guide.path if self.guides.are_in_workarea and not guide.folder else ""


def cut(text: str, tokens: int, path: str) -> str:
    """Returns the text, or as much of its beginning as fits. `path` is where to read it all, if anywhere."""
    return text if estimate_text(text) <= tokens else _shortened(text, tokens, path)


def _shortened(text: str, tokens: int, path: str) -> str:
    short = text.encode(errors="replace")[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")
    return f"{short}\n[This is shortened.{path and f' Read {path} for all of it.'}]"
