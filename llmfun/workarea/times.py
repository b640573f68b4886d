"""Chooses modification times, by which build tools tell whether their work is up to date."""

from llmfun.changes.capture import captured_entry, captured_status
from llmfun.changes.snapshot import Delta
from llmfun.project.listing import Listing

NOW = -1  # A time below zero counts back from now, by the worker's clock.


def times_in_new_copy(listing: Listing | None, delta: Delta) -> dict[str, int]:
    """Returns the project's own times. What the agent changed is always the newest."""
    times = dict.fromkeys(delta, NOW)
    for path, entry in delta.items():
        if listing and captured_entry(listing, path) == entry and (status := captured_status(listing, path)):
            times[path] = max(status.modified_ns, 1)
    return times


def times_in_used_copy(listing: Listing | None, delta: Delta) -> dict[str, int]:
    """Dates the files now, in the project's order, as the copy may hold what was built from older ones."""
    times = times_in_new_copy(listing, delta)
    ranks = {time: rank for rank, time in enumerate(sorted(set(times.values()) - {NOW}, reverse=True), 1)}
    return {path: NOW if time == NOW else -1000 * ranks[time] for path, time in times.items()}
