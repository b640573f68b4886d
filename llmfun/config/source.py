"""Where a project's instructions and settings are read: on disk, or in a copy that stands in for them."""

import os
from contextlib import suppress
from pathlib import Path

from llmfun.errors import UsageError
from llmfun.safefs import typed_path

_HOW_TO_TRUST = "Read it, then run `llmfun config trust` or pass --trusted-config."
# `config trust` would pin the checkout's files, which are the ones in doubt.
HOW_TO_TRUST_A_COMMIT = "If you trust the commit that instructions come from, pass --trusted-config."


class InstructionSource:
    """Reads every file where it is. Each reader of instructions asks a source for the path to open."""

    label = ""  # Names the commit, if the files come from one.

    @property
    def how_to_trust(self) -> str:
        return HOW_TO_TRUST_A_COMMIT if self.label else _HOW_TO_TRUST

    def place(self, path: Path) -> Path:
        """Returns the path that stands for `path`, without making sure that it has been copied."""
        return path

    def original(self, path: Path) -> Path:
        """Reverses `place`."""
        return path

    def locate(self, path: Path) -> Path:
        """Returns where to read a file or a folder. It need not exist."""
        return self.place(path)

    def require(self, path: Path) -> Path:
        """Locates a file that the user named. Raises `UsageError` if only the checkout has it."""
        located = self.locate(path)
        if located != path and not located.exists():
            raise UsageError(
                f"{path} lies in the checkout, so it is taken from {self.label}, which has no such file. "
                "Commit it there, or keep it outside the checkout."
            )
        return located

    def holds(self, path: Path) -> bool:
        """Returns True if the run has looked for instructions at this path, or in a folder above it."""
        return False

    def news(self) -> list[str]:
        """Returns warnings about the paths that were located since the last call."""
        return []


class CopiedInstructions(InstructionSource):
    """Reads from `folder` whatever lies in `root`."""

    def __init__(self, root: Path, folder: Path, label: str) -> None:
        self.root, self.folder, self.label = root, Path(os.path.realpath(folder)), label

    def place(self, path: Path) -> Path:
        typed = typed_path(path)
        if typed.is_relative_to(self.folder):
            return path
        # Links count only on the way to the root. Those inside it are the checkout's.
        for step in (*reversed(typed.parents), typed):
            if (real := Path(os.path.realpath(step))).is_relative_to(self.root):
                return self.folder / real.relative_to(self.root) / typed.relative_to(step)
            with suppress(OSError):  # A bind mount, or another spelling on macOS.
                if step.samefile(self.root):
                    return self.folder / typed.relative_to(step)
        return path

    def original(self, path: Path) -> Path:
        return self.root / path.relative_to(self.folder) if path.is_relative_to(self.folder) else path


ON_DISK = InstructionSource()
