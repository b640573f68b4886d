"""Shows the agent's commits for review: their messages, and what only an earlier one holds."""

from collections.abc import Iterator

from llmfun.changes.reviewing.render import Line, file_lines
from llmfun.changes.series import Series
from llmfun.project.paths import listed
from llmfun.text import counted, revealed


def series_lines(series: Series, *, contents: bool = True) -> Iterator[Line]:
    """Yields every message in full. Without `contents`, an interim version is named but not shown."""
    if series.commits:
        count = counted(len(series.commits), "commit")
        yield Line(f"The agent made {count}, which apply --branch keeps:", "bold")
    for number, commit in enumerate(series.commits, 1):
        yield Line("")
        yield Line(f"commit {number}: {listed(list(commit.edits)) or 'no files'}", "cyan")
        yield from (Line(f"    {line}".rstrip(" ")) for line in revealed(commit.message).split("\n")[:-1])
        if commit.interim:
            paths = listed([file.path for file in commit.interim])
            yield Line(f"It holds content that is not in the final changes, in {paths}.", "yellow")
        for file in commit.interim if contents else ():
            yield from (Line(f"  {text}", style) for text, style in file_lines(file))
    if series.commits:
        yield Line("")


def series_comment(series: Series) -> bytes:
    """Returns the same lines for the top of a patch. Each starts with `#`, so `git apply` passes over it."""
    lines = (part for line in series_lines(series) for part in line.text.split("\n"))
    return "".join(f"# {line}\n" if line else "#\n" for line in lines).encode()


def subject(message: str) -> str:
    return revealed(message.strip().partition("\n")[0])
