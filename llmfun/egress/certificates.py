"""Hands the host's extra certificate authorities to a container, so that TLS through the tunnel verifies."""

import asyncio
import os
import re
from pathlib import Path

from llmfun import logs
from llmfun.errors import ConfigError, UnsafeFile
from llmfun.safefs import read_regular
from llmfun.sandbox.base import Sandbox
from llmfun_worker.protocol import TrustCertificatesRequest

# Read on the host, and set in the container: OpenSSL, Requests, curl, Node.js, pip, git and Cargo.
VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_MAX_BYTES = 8 << 20
_DEADLINE_SECONDS = 60


def host_certificates(setting: Path | None) -> bytes:
    """Returns the host's extra certificates. A private key or anything else in their files is left out."""
    if setting:
        return b"\n".join(_configured(setting)) + b"\n"
    found: list[bytes] = []
    for path in dict.fromkeys(filter(None, map(os.environ.get, VARIABLES))):
        try:
            found += _read(Path(path))
        except (OSError, UnsafeFile) as error:
            logs.warning(f"Commands will not trust the certificates in {path}: {error}")
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))


async def install_certificates(sandbox: Sandbox, certificates: bytes) -> dict[str, str]:
    """Copies the certificates into the sandbox. Returns the variables that make programs use them."""
    if not certificates:
        return {}
    async with asyncio.timeout(_DEADLINE_SECONDS), sandbox.open(TrustCertificatesRequest()) as channel:
        await channel.send(certificates)
        await channel.end_input()
        return dict.fromkeys(VARIABLES, (await channel.reply()).path)


def _configured(path: Path) -> list[bytes]:
    try:
        found = _read(path)
    except (OSError, UnsafeFile) as error:
        raise ConfigError(f"sandboxConfig.caBundle cannot be read: {error}. Correct the path.") from None
    if not found:
        raise ConfigError(f"sandboxConfig.caBundle: {path} holds no certificate. Name a file in PEM form.")
    return found


def _read(path: Path) -> list[bytes]:
    return _CERTIFICATE.findall(read_regular(path.resolve(), _MAX_BYTES))
