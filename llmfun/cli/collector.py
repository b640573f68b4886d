"""Keeps Python's cyclic garbage collector out of the program's start and exit, where it finds little."""

import atexit
import gc

_STARTUP_OBJECTS = 150_000  # A few more than a run makes before its first request.
_USUAL_OBJECTS = gc.get_threshold()[0]


def postpone_collection() -> None:
    """Puts off the first collection, after which they come as usual, and skips those at exit."""
    gc.set_threshold(_STARTUP_OBJECTS)
    gc.callbacks.append(_after_first)
    atexit.register(gc.freeze)


def resume_collection(young_objects: int = _USUAL_OBJECTS) -> None:
    """Ends the start. What exists by now is mostly modules, which no later collection need visit."""
    gc.callbacks[:] = [each for each in gc.callbacks if each is not _after_first]
    gc.freeze()
    gc.set_threshold(young_objects)


def _after_first(phase: str, _: object) -> None:
    if phase == "stop":
        resume_collection()
