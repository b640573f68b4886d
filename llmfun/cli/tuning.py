"""Process-wide settings that shorten the program's start and exit. The Python API leaves them alone."""

import atexit
import gc
import sys

from llmfun.cli.dataclass_cache import cache_dataclass_methods

_STARTUP_OBJECTS = 150_000  # A few more than a run makes before its first request.
_USUAL_OBJECTS = gc.get_threshold()[0]


def tune_process() -> None:
    # httpx imports its own command line, with click, rich and pygments, unless that seems to be absent.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _postpone_collection()
    cache_dataclass_methods()


def _postpone_collection() -> None:
    """Puts off the first garbage collection, and skips those at exit. Imports leave little to find."""
    gc.set_threshold(_STARTUP_OBJECTS)
    gc.callbacks.append(_after_first)
    atexit.register(_before_exit)


def _before_exit() -> None:
    """A plugin may hold an open file in its module, and only a collection would flush that."""
    resume_collection()
    if (plugins := sys.modules.get("llmfun.plugins")) and plugins.imported:
        gc.unfreeze()


def resume_collection(young_objects: int = _USUAL_OBJECTS) -> None:
    """Ends the start. What exists by now is mostly modules, which no later collection need visit."""
    gc.callbacks[:] = [each for each in gc.callbacks if each is not _after_first]
    gc.freeze()
    gc.set_threshold(young_objects)


def _after_first(phase: str, _: object) -> None:
    if phase == "stop":
        resume_collection()
