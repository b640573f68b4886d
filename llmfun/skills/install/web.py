"""Makes a fetch's HTTP requests: with no stored credentials, and to no private address that was not named."""

import base64
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO

import httpx

from llmfun.egress.dialer import host_proxy
from llmfun.environments.hosts import Address, Rule, Target, address_of, is_public
from llmfun.errors import LlmfunError
from llmfun.project.paths import shown

MAX_DOWNLOAD = 256 << 20
MAX_REDIRECTS = 5
_TIMEOUT = httpx.Timeout(60, connect=15)


class FetchError(LlmfunError):
    """A source could not be read. The message gives the reason, and the caller names the source."""


def check_download(size: int) -> None:
    if size > MAX_DOWNLOAD:
        raise FetchError(
            f"It passes the limit of {MAX_DOWNLOAD >> 20} MiB. Fetch it yourself, and add the skill's folder."
        )


@dataclass(frozen=True)
class Reply:
    url: str  # After redirects.
    content_type: str


class Web:
    def __init__(self, start: str, allowed: Sequence[Rule], login: tuple[str, str] | None = None) -> None:
        """`allowed` names the private hosts that may be reached. Only `start`'s origin gets `login`."""
        self._origin, self._login = _origin(httpx.URL(start)), login
        # A wildcard may cover names whose addresses a stranger chooses.
        self._allowed = [rule for rule in allowed if not str(rule.hosts).startswith("*")]
        self._received = 0

    def request(
        self, address: str, into: IO[bytes], headers: Mapping[str, str] = {}, body: bytes | None = None
    ) -> Reply:
        """Writes the reply's body to `into`. Only a GET follows redirects."""
        url = httpx.URL(address)
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(url, into, headers, body)
            if response.status_code == 200:
                return Reply(str(url), response.headers.get("content-type", "").partition(";")[0])
            if body is not None or not response.has_redirect_location:
                raise FetchError(_refusal(response.status_code))
            before, url = url, url.join(response.headers["location"]).copy_with(userinfo=b"")
            if url.scheme not in ("https", before.scheme):
                raise FetchError(
                    f"It redirects from {before.scheme} to {shown(url.scheme)}, which is unsafe."
                )
        raise FetchError(f"It redirects more than {MAX_REDIRECTS} times. Check the address.")

    def _send(
        self, url: httpx.URL, into: IO[bytes], headers: Mapping[str, str], body: bytes | None
    ) -> httpx.Response:
        secure = url.scheme == "https"
        target = Target.parse(url.netloc.decode(), 443 if secure else 80)
        proxy = host_proxy(target, tunnel=secure)
        addresses = self._resolve(target, proxied=bool(proxy))
        sent = {
            "User-Agent": "git/llmfun",
            "Accept-Encoding": "identity",
            **headers,
            "Host": url.netloc.decode(),
        }
        if self._login and _origin(url) == self._origin:
            sent["Authorization"] = "Basic " + base64.b64encode(":".join(self._login).encode()).decode()
        extensions = {"timeout": _TIMEOUT.as_dict(), **({} if proxy else {"sni_hostname": target.host})}
        # The connection goes to the address that was checked, since a second look-up could give another.
        routes = [url] if proxy else [url.copy_with(host=str(each)) for each in addresses]
        # A bare transport has no cookies, no .netrc and no redirects of its own.
        with httpx.HTTPTransport(proxy=proxy.geturl() if proxy else None) as transport:
            while True:
                method = "GET" if body is None else "POST"
                request = httpx.Request(
                    method, routes.pop(0), headers=sent, content=body, extensions=extensions
                )
                try:
                    return self._receive(transport.handle_request(request), into)
                except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                    # A bad certificate is the answer, which a failure at the next address would hide.
                    if not routes or "CERTIFICATE_VERIFY_FAILED" in str(error):
                        raise FetchError(f"{target.authority} cannot be reached: {error}.") from None

    def _receive(self, response: httpx.Response, into: IO[bytes]) -> httpx.Response:
        for chunk in response.iter_raw() if response.status_code == 200 else ():
            self._received += len(chunk)
            check_download(self._received)
            into.write(chunk)
        return response

    def _resolve(self, target: Target, *, proxied: bool) -> list[Address]:
        try:
            found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        except OSError as error:
            if proxied:  # Behind a proxy, only the proxy may know the name.
                return []
            raise FetchError(f"{target.host} cannot be found: {error.strerror}. Check the address.") from None
        addresses = list(dict.fromkeys(filter(None, (address_of(str(each[4][0])) for each in found))))
        for address in addresses:
            named = any(
                rule.matches(target) or rule.vouches_for(address, target.port) for rule in self._allowed
            )
            if not (named or is_public(address)):
                raise FetchError(
                    f"It leads to the private address {address}. "
                    f"If that server is yours, add `--allow-net {target.pattern}`."
                )
        if not addresses:
            raise FetchError(f"{target.host} has no address that can be used.")
        return addresses


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _refusal(status: int) -> str:
    if status in (401, 403, 404):
        return (
            f"The server answered {status}: it is not there, or it is private. "
            "For a private source, give `llmfun skills add` its SSH address, or a clone of it."
        )
    return f"The server answered {status}. Try again later."
