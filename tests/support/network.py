"""A stub network for the gateway. Whatever a name or an address says, every packet stays on loopback."""

import asyncio
import ipaddress
import socket
import ssl
import subprocess

from llmfun.egress import certificates
from llmfun.egress.dialer import Dialer

PUBLIC = "93.184.216.34"  # Never dialled: the stub connector leads to the test's own servers.


class StubNetwork:
    """A resolver and a connector. `names` gives addresses, and `routes` a loopback port for each of them."""

    def __init__(self, names=None, routes=None):
        self.names, self.routes = names or {}, routes or {}
        self.lookups, self.dialled = [], []
        self.dialer = Dialer(self._resolve, self._connect)

    async def _resolve(self, name):
        self.lookups.append(name)
        if name not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return self.names[name]

    async def _connect(self, address, port):
        self.dialled.append((address, port))
        if (address, port) not in self.routes:
            raise ConnectionRefusedError("no route in the stub")
        return await asyncio.open_connection("127.0.0.1", self.routes[address, port])


def forget_host_settings(monkeypatch):
    proxies = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    registries = (
        "pip_index_url",
        "pip_extra_index_url",
        "uv_default_index",
        "npm_config_registry",
        "goproxy",
        "uv_extra_index_url",
        "yarn_npm_registry_server",
        "cargo_home",
    )
    for name in (*proxies, *registries, *certificates.VARIABLES):
        monkeypatch.delenv(name.lower(), raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def mirror_addresses():
    """Returns the address of this machine's package mirror if it is private, since that must be allowed."""
    from pip._internal.models.index import PyPI

    address = socket.gethostbyname(PyPI.netloc)
    return [] if ipaddress.ip_address(address).is_global else [address]


def private_tls(folder, monkeypatch):
    """Returns a server's context for *.example.org. The host trusts it by a file that holds the key too."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout -"
    path = folder / "both.pem"
    command = [*request.split(), "-addext", "subjectAltName=DNS:*.example.org"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return tls
