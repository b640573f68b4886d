"""Classifies a failed request: an overflow, a transient fault that is worth a retry, or a lasting one."""

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

from llmfun.config.sections.models import ServerConfig
from llmfun.errors import ContextOverflow, ModelError
from llmfun.models.remote.address import shown
from llmfun.models.remote.credentials import key_advice, secrets_of
from llmfun.models.remote.keys import without_secrets

LONGEST_QUOTE = 600

_OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
_OVERFLOW = re.compile(
    r"maximum context length|(prompt|input) is too long|input token count.*exceeds the maximum"
    r"|(greater|longer|larger) than the (max\w* )?(context|model) (length|size)"
    r"|exceed.{0,40}context (length|size|window|limit)|context (size|length) has been exceeded"
    r"|too large to process",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:maximum context length is|context length of(?: only)?|context size \(|tokens allowed \(?|n_ctx:"
    r"|tokens >|\d >)\s*(\d[\d,]*)"
)
_RATE_LIMIT = re.compile(r"rate.?limit|tokens per min|too many requests", re.IGNORECASE)
_BUSY = (429, 503, 529)
_NO_CREDIT_CODES = {"insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active"}
_NO_CREDIT = re.compile(r"insufficient (account )?(balance|credits)|credit balance is too low", re.IGNORECASE)
# These come as 429, but last for hours or for good.
_SPENT_CODES = {"usage_limit_reached", "usage_not_included", "enforced_spend_limit_reached"}
_SPENT = re.compile(
    r"per.?day|(daily|weekly|monthly|session) (\w+ )?(quota|limit)|spend(ing)? (cap|limit)", re.IGNORECASE
)
_NO_QUOTA = re.compile(r"\blimit: 0\b")
_PER_DAY = re.compile("per.?day", re.IGNORECASE)
_OVER_THE_MINUTE = re.compile(r"request too large.{0,200}?limit (\d{1,12}), requested", re.IGNORECASE)
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hou": 3600}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,12})?) ?(milliseconds?|seconds?|secs?|minutes?|mins?|hours?|ms|s|m|h)(?![a-z])"
_WAIT = re.compile(rf"(?:try again|retry|wait|resets?)(?: in| after| for)? ((?:{_AMOUNT} ?){{1,4}})")
# llama.cpp answers these with 500, though the same request fails every time.
_DETERMINISTIC = re.compile(
    r"jinja|raise_exception|must alternate|must be at the beginning"
    r"|failed to parse (tool call|messages|tools)|image input is not supported",
    re.IGNORECASE,
)
# An error inside a stream has no HTTP status of its own.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "no_capacity": 429,
    "usage_limit_reached": 429,
    "server_is_overloaded": 503,
    "slow_down": 503,
    "overloaded_error": 529,
}
_ADVICE = {
    402: "Add credit to the account.",
    404: "Check the address, which usually ends in /v1, and the model's name.",
    429: "Wait, or raise the account's limits.",
}


@dataclass(eq=False)
class Failure(Exception):
    """One attempt failed. `what` continues the sentence "The model server at URL ..."."""

    what: str
    advice: str = "Check the server, and try again."
    status: int | None = None
    transient: bool = True
    retry_after: float | None = None
    overflow: bool = False
    window: int | None = None
    was_sent: bool = True

    @property
    def busy(self) -> bool:
        """True if the server is well, but has no room for the request now."""
        return self.transient and self.status in _BUSY

    @property
    def refuses_key(self) -> bool:
        """True for 401, and for 403, with which AWS answers an expired token."""
        return self.status in (401, 403)

    def describe(self, server: ServerConfig) -> str:
        """Describes the failure in a sentence. Servers may echo the key, so it is masked, then truncated."""
        what = " ".join(without_secrets(self.what, secrets_of(server)).split())
        what = what.rstrip(".") if len(what) <= LONGEST_QUOTE else f"{what[:LONGEST_QUOTE]}.."
        return f"The model server at {shown(server.url)} {what}."

    def to_error(self, server: ServerConfig, retries: int, advice: str = "") -> ModelError:
        if self.overflow:
            return ContextOverflow(self.describe(server), self.window)
        tried = f" It was tried {retries + 1} times." if retries else ""
        return ModelError(f"{self.describe(server)}{tried} {advice or self._advice(server)}")

    def _advice(self, server: ServerConfig) -> str:
        if self.refuses_key:
            return key_advice(server)
        if self.status == 400 and "/v1/responses" in self.what:
            return "Name the model as openai:NAME, or set server.type to openAiResponses."
        if "enable-auto-tool-choice" in self.what or "--jinja" in self.what:
            return "Tool calls are off on that server: restart it with the flags that it names."
        return self.advice


def from_response(status: int, headers: Mapping[str, str], content: bytes) -> Failure:
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        advice = "Redirects are not followed, so that no key or code goes astray. Name the final address."
        return Failure(f"redirects to {target or 'another address'}", advice, status, transient=False)
    text = content.decode(errors="replace")
    try:
        error = _error_in(json.loads(text))
    except (ValueError, RecursionError):
        error = {"message": re.sub("<[^<>]*>", " ", text)}
    failure = _classify(f"answered {status}", status, error, retry_after(headers))
    if not failure.overflow and (failure.transient or status != 429):  # A spent quota stays spent.
        failure.transient = {"true": True, "false": False}.get(
            headers.get("x-should-retry", ""), failure.transient
        )
    return failure


def from_event(event: object) -> Failure:
    error = _error_in(event)
    known = [_STATUS_OF_CODE[code] for code in _codes(error) if code in _STATUS_OF_CODE]
    known += [int(code) for code in _codes(error) if re.fullmatch("[45][0-9][0-9]", code)]
    usual = 429 if _RATE_LIMIT.search(_message(error)) else 500
    return _classify("reported an error", next(iter(known), usual), error)


def _error_in(body: object) -> Mapping[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _codes(error: Mapping[str, Any]) -> list[str]:
    return [str(error[key]) for key in ("code", "type") if error.get(key)]


def _message(error: Mapping[str, Any]) -> str:
    message = error.get("message") or error.get("error") or error.get("detail")
    metadata = error.get("metadata")
    cause = metadata.get("raw", "") if isinstance(metadata, dict) else ""  # OpenRouter's upstream error.
    return f"{message or ' '.join(_codes(error)) or 'no reason given'} {cause}"[:20_000].strip()


def _classify(verb: str, status: int, error: Mapping[str, Any], wait: float | None = None) -> Failure:
    message, codes = _message(error), set(_codes(error))
    wait = _named_wait(error, message) if wait is None else wait
    what = f"{verb}: {message}"
    limited = status == 429 or _RATE_LIMIT.search(" ".join((message, *codes)))
    if codes & _OVERFLOW_CODES or (not limited and (status == 413 or _OVERFLOW.search(message))):
        return Failure(what, status=status, transient=False, overflow=True, window=_window(error, message))
    if codes & _NO_CREDIT_CODES or _NO_CREDIT.search(message):
        return Failure(what, _ADVICE[402], status, transient=False)
    if status == 429 and (advice := _why_waiting_fails(error, message, wait)):
        return Failure(what, advice, status, transient=False)
    transient = status in (408, 409, 429) or (status >= 500 and not _DETERMINISTIC.search(message))
    advice = "Try again later." if transient else "Check the model's name and settings, and the server's."
    return Failure(what, _ADVICE.get(status, advice), status, transient, wait)


def _why_waiting_fails(error: Mapping[str, Any], message: str, wait: float | None) -> str:
    """Returns advice for a 429 that minutes of waiting cannot cure, or "" for any other."""
    if limit := _OVER_THE_MINUTE.search(message):
        return f"One request is over the account's limit. Raise that, or set contextSize below {limit[1]}."
    # Gemini names a wait of seconds even when the day's quota is used up. Other servers' waits are true.
    is_false_wait = _PER_DAY.search(str(error.get("details"))) or _NO_QUOTA.search(message)
    if is_false_wait or (wait is None and _SPENT.search(message)) or _SPENT_CODES & set(_codes(error)):
        return "The account's quota is used up. Wait until it renews, raise it, or use another model."
    return ""


def _window(error: Mapping[str, Any], message: str) -> int | None:
    if isinstance(size := error.get("n_ctx"), int):
        return size or None
    match = _WINDOW.search(message)
    return int(match[1].replace(",", "")[:12]) or None if match else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := _number(headers.get(name, ""))) is not None:
            return milliseconds / 1000
    value = headers.get("retry-after", "")
    if (seconds := _number(value)) is not None:
        return seconds
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None


def _named_wait(error: Mapping[str, Any], message: str) -> float | None:
    """Returns the wait that an error names in words, such as `try again in 1m30s`, or in Gemini's field."""
    if words := _WAIT.search(message.lower()):
        return sum(float(number) * _UNITS[unit[:3]] for number, unit in re.findall(_AMOUNT, words[1]))
    details = error.get("details")
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and "retryDelay" in detail:
            return _number(str(detail["retryDelay"]).removesuffix("s"))
    return None


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
