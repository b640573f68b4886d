"""Decides whether a failed request is sent again, and how long it waits first."""

import random

from llmfun.config.sections.models import ServerConfig
from llmfun.models.remote.failures import Failure

LONGEST_BACKOFF = 30
LONGEST_BUSY_BACKOFF = 60  # Most limits are for a minute.
MOST_BUSY_RETRIES = 100  # Only `backoffMs: 0` gets this far.


class Retries:
    """The retries of one request. Faults are counted, but a busy server is given time."""

    def __init__(self, server: ServerConfig, usual_patience: float | None = None) -> None:
        """`usual_patience` takes the place of the default for `rateLimitWaitSeconds`."""
        self._server = server
        self._is_timed = "rate_limit_wait_seconds" in server.model_fields_set
        self._patience = (None if self._is_timed else usual_patience) or server.rate_limit_wait_seconds
        self._faults = 0
        self._refusals = 0
        self._waited = 0.0

    def wait_after(self, failure: Failure) -> float:
        """Returns the seconds until the next attempt. Raises `ModelError` if there should be none."""
        server, retries = self._server, self._faults + self._refusals
        is_counted = "max_retries" in server.model_fields_set
        if not failure.transient or (is_counted and retries >= server.max_retries):
            raise failure.to_error(server, retries) from None
        if not failure.busy and self._faults >= server.max_retries:
            raise failure.to_error(server, retries) from None
        # A count of the user's is granted in full, unless they have limited the time too.
        spent = 0 if is_counted and not self._is_timed else self._waited
        left = self._patience - spent
        if failure.retry_after is not None and failure.retry_after > left:
            asked = f"It asks for a wait of {failure.retry_after:.0f} seconds. Try again then"
            raise failure.to_error(
                server, retries, f"{asked}, or raise server.rateLimitWaitSeconds."
            ) from None
        if not failure.busy:
            self._faults += 1
            backoff = self._backoff(self._faults, LONGEST_BACKOFF)
            return backoff if failure.retry_after is None else failure.retry_after
        if left <= 0 or (not is_counted and self._refusals >= MOST_BUSY_RETRIES):
            advice = f"{failure.advice} To wait over {spent:.0f} seconds, raise server.rateLimitWaitSeconds."
            raise failure.to_error(server, retries, advice) from None
        self._refusals += 1
        wait = min(self._busy_wait(failure.retry_after), left)
        self._waited += wait
        return wait

    def _busy_wait(self, asked: float | None) -> float:
        if asked is None:
            return self._backoff(self._refusals, LONGEST_BUSY_BACKOFF)
        # Short waits that keep failing mean that other requests take the room, so they grow after a few.
        beyond = self._refusals - self._server.max_retries
        return max(asked, self._backoff(beyond, LONGEST_BUSY_BACKOFF)) if beyond > 0 else asked

    def _backoff(self, number: int, longest: float) -> float:
        doubled = self._server.backoff_ms / 1000 * 2.0 ** min(number - 1, 20)
        return min(doubled, longest) * random.uniform(0.75, 1)
