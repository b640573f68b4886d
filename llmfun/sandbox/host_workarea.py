"""The workarea of a `type: host` environment."""

import asyncio
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from llmfun.safefs import locked
from llmfun.sandbox.owner import Scope
from llmfun.sandbox.place import Place

_THROWAWAY = "-throwaway"


class HostWorkarea:
    """A workarea and its HOME as folders in llmfun's data. A lock keeps them while they are in use."""

    def __init__(self, scope: Scope, name: str) -> None:
        self.name = name
        self.is_throwaway = name.endswith(_THROWAWAY)
        self._scope = scope
        self._folder = scope.host_workareas / name
        self.root, self.home = self._folder / "workarea", self._folder / "home"
        self._claim = ExitStack()

    @classmethod
    def of(cls, scope: Scope, place: Place) -> "HostWorkarea":
        name = scope.name(place.project_key, place.name, place.throwaway and scope.owner)
        return cls(scope, name + _THROWAWAY * place.throwaway)

    def claim(self) -> None:
        with locked(self._scope.folder / "lock"):
            self._claim.enter_context(locked(self._folder / "lock", shared=True))
        self._scope.note_use(self.name)
        self.root.mkdir(exist_ok=True)
        self.home.mkdir(exist_ok=True)

    async def release(self) -> None:
        self._scope.note_use(self.name)
        self._claim.close()
        if self.is_throwaway:
            await asyncio.to_thread(self.remove)

    def remove(self) -> bool:
        """Whether it was removed. One that is in use stays."""
        try:
            with locked(self._scope.folder / "lock"), locked(self._folder / "lock", wait=False):
                _remove_tree(self._folder)
        except BlockingIOError:
            return False
        self._scope.forget(self.name)
        return True


def _remove_tree(root: Path) -> None:
    """Tools such as Go's leave read-only folders behind."""
    for folder, names, _ in os.walk(root):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(root)
