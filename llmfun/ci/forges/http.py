"""HTTP to one forge's API: its token, redirects, paging, rate limits and errors."""

import ipaddress
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from time import sleep, time
from typing import Any

import httpx

from llmfun.errors import ConfigError, LlmfunError
from llmfun.models.remote.failures import retry_after
from llmfun.project.paths import shown
from llmfun.text import shorten

MAX_REPLY_BYTES = 64 << 20
MAX_PAGES = 200
MAX_WAIT_SECONDS = 300  # For rate limits, in the whole run.
_TRIES = 4
_UNSTATED_WAIT_SECONDS = 60
_TIMEOUT = httpx.Timeout(120, connect=15)
_AGAIN = "Run this again: nothing is posted twice."

Query = Mapping[str, str | int | list[str]]


class ForgeError(LlmfunError):
    """The forge failed or said no. `status` is 0 if it gave none."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class ReplyPart:
    """A part of a reply. Taking it as a type that it does not have raises `ForgeError`."""

    value: Any
    name: str = "body"

    def __getitem__(self, key: str) -> "ReplyPart":
        return ReplyPart(self.value.get(key) if isinstance(self.value, dict) else None, key)

    def __iter__(self) -> Iterator["ReplyPart"]:
        return (ReplyPart(item, self.name) for item in self._as(list))

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def text(self) -> str:
        return str(self._as(str))

    @property
    def number(self) -> int:
        return int(self._as(int))

    def _as(self, kind: type) -> Any:
        if not isinstance(self.value, kind):
            raise ForgeError(f"The forge's reply has no valid `{self.name}`. Check --forge and --url.")
        return self.value


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: httpx.Headers
    content: bytes
    next_page: str | None

    def json(self) -> ReplyPart:
        try:
            return ReplyPart(json.loads(self.content))
        except (ValueError, RecursionError):
            raise ForgeError("The forge's reply is not JSON. Check --forge and --url.") from None


def is_loopback(host: str) -> bool:
    """Takes no `0.0.0.0` or `NAME.localhost`, since a match lets the token travel over plain HTTP."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Api:
    """Sends the token to the origin of `url`, and nowhere else. `needs` tells what the token must allow."""

    def __init__(self, url: str, token: str, needs: str, report: Callable[[str], None]) -> None:
        self.url, self._token, self._needs, self._report = url, token, needs, report
        self._origin = httpx.URL(url)
        self._waited = 0.0
        try:
            self._client = httpx.Client(
                headers={"authorization": f"Bearer {token}", "user-agent": "llmfun"},
                timeout=_TIMEOUT,
                verify=self._origin.scheme == "https" and httpx.create_ssl_context(),
                trust_env=not is_loopback(self._origin.host),  # A proxy would take it off the machine.
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise ConfigError(
                f"No connection to {url} can be set up ({type(error).__name__}). Check the proxy variables "
                "(HTTPS_PROXY, HTTP_PROXY, ALL_PROXY) and SSL_CERT_FILE."
            ) from error

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, query: Query | None = None) -> ReplyPart:
        return self._request("GET", self._at(path, query)).json()

    def find(
        self, path: str, query: Query | None = None, absent: Collection[int] = (404,)
    ) -> ReplyPart | None:
        """As `get`, but returns None if the status is one of `absent`."""
        try:
            return self.get(path, query)
        except ForgeError as error:
            if error.status in absent:
                return None
            raise

    def download(self, path: str) -> bytes:
        return self._request("GET", self._at(path)).content

    def pages(self, path: str, query: Query | None = None) -> Iterator[ReplyPart]:
        """Yields the items of every page. Only a link's query is used, so it cannot lead elsewhere."""
        url = self._at(path, query)
        for _ in page_numbers():
            reply = self._request("GET", url)
            yield from reply.json()
            if not reply.next_page:
                return
            url = url.copy_with(query=_joined(url, reply.next_page).query)

    def write(self, method: str, path: str, body: Mapping[str, object] | None = None) -> ReplyPart:
        """Is repeated only after a rate limit or a redirect, which show that the forge did nothing."""
        reply = self._request(method, self._at(path), body)
        return reply.json() if reply.content else ReplyPart(None)

    def query(self, url: str, graphql: str) -> ReplyPart:
        return self._request("POST", httpx.URL(url), {"query": graphql}, only_reads=True).json()

    def _at(self, path: str, query: Query | None = None) -> httpx.URL:
        return httpx.URL(self.url + path, params=query)

    def _request(
        self, method: str, url: httpx.URL, body: object = None, *, only_reads: bool = False
    ) -> _Reply:
        only_reads = only_reads or method == "GET"
        what = f"{method} {url.copy_with(query=None)}"
        for attempt in count(1):
            may_repeat = attempt < _TRIES
            try:
                reply = self._send(method, url, body)
            except httpx.RequestError as error:
                if not (only_reads and may_repeat) or _is_untrusted(error):
                    raise self._unreachable(what, error) from error
                sleep(2 ** (attempt - 1))
                continue
            if reply.status < 300:
                break
            # A renamed repository redirects writes too. After a 302, a write may have been done.
            if may_repeat and (reply.status in (301, 307, 308) or (only_reads and reply.status == 302)):
                url = _joined(url, reply.headers.get("location", ""))
            elif (seconds := _rate_limit(reply, attempt)) is not None:
                self._wait(what, seconds, may_repeat)
            elif reply.status >= 500 and only_reads and may_repeat:
                sleep(2 ** (attempt - 1))
            else:
                raise self._failure(what, reply)
        return reply

    def _send(self, method: str, url: httpx.URL, body: object) -> _Reply:
        if (url.scheme, url.netloc) != (self._origin.scheme, self._origin.netloc):
            elsewhere = self._safe(f"{url.scheme}://{url.netloc.decode()}")
            raise ForgeError(
                f"{self.url} redirects to {elsewhere}, and the token is not sent there. "
                "If that is your forge, name it with --url."
            )
        request = self._client.build_request(method, url, json=body)
        with closing(self._client.send(request, stream=True)) as response:
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise ForgeError(f"The forge's reply to {url.path} is over {MAX_REPLY_BYTES >> 20} MB.")
        link = response.links.get("next", {}).get("url")
        return _Reply(response.status_code, response.headers, bytes(content), link)

    def _wait(self, what: str, seconds: float, may_repeat: bool) -> None:
        self._waited += seconds
        if self._waited > MAX_WAIT_SECONDS or not may_repeat:
            raise ForgeError(
                f"The forge's rate limit stops {what} for another {seconds:,.0f} seconds. "
                "Run this again after that: nothing is posted twice.",
                429,
            )
        self._report(f"Waiting {seconds:.0f} seconds for the forge's rate limit.")
        sleep(seconds)

    def _unreachable(self, what: str, error: httpx.RequestError) -> ForgeError:
        advice = _AGAIN
        if _is_untrusted(error):
            advice = "Name its authority's certificate in SSL_CERT_FILE."
        elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            advice = "Check --url and the network."
        return ForgeError(f"{what} got no answer: {self._safe(str(error) or type(error).__name__)}. {advice}")

    def _failure(self, what: str, reply: _Reply) -> ForgeError:
        advice = {
            401: "The token is wrong or has expired.",
            403: self._needs,
            404: f"Check --url, --repo and --pr. A forge hides what the token may not see. {self._needs}",
            413: "The forge, or a proxy before it, takes no request this large.",
        }.get(reply.status, "Check the repository's rules and settings." if reply.status >= 400 else "")
        advice = _AGAIN if reply.status >= 500 else advice or "Check --url and --repo."
        said = self._safe(_complaint(reply)).rstrip(".")
        return ForgeError(
            f"{what} was answered with {reply.status}{said and ': '}{said}. {advice}", reply.status
        )

    def _safe(self, text: str) -> str:
        return shown(shorten(text.replace(self._token, "***"), 400))


def page_numbers() -> Iterator[int]:
    """Counts from 1, and raises `ForgeError` past the limit: with a part of a list, posts could repeat."""
    yield from range(1, MAX_PAGES + 1)
    raise ForgeError(f"One of the forge's lists has over {MAX_PAGES} pages, which is more than llmfun reads.")


def _joined(url: httpx.URL, link: str) -> httpx.URL:
    try:
        return url.join(link)
    except (httpx.InvalidURL, ValueError):
        raise ForgeError("The forge's reply links to something that is no address. Check --url.") from None


def _is_untrusted(error: httpx.RequestError) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error)


def _complaint(reply: _Reply) -> str:
    """Returns the forge's own words, or nothing for a proxy's error page."""
    try:
        document = reply.json()
    except ForgeError:
        return ""
    parts = (document[key].value for key in ("message", "error", "error_description", "errors"))
    return " ".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)


def _rate_limit(reply: _Reply, attempt: int) -> float | None:
    """Returns the seconds to wait, or None if the reply is no rate limit. GitHub also uses 403 for one."""
    if reply.status not in (403, 429):
        return None
    if (seconds := retry_after(reply.headers)) is not None:
        return seconds
    for prefix in ("x-ratelimit", "ratelimit"):
        reset = reply.headers.get(f"{prefix}-reset", "")
        if reply.headers.get(f"{prefix}-remaining") == "0" and reset.isdecimal():
            return max(int(reset) - time(), 0) + 1
    is_limit = reply.status == 429 or "rate limit" in _complaint(reply).lower()
    return _UNSTATED_WAIT_SECONDS << (attempt - 1) if is_limit else None
