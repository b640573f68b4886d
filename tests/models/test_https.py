import ipaddress
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from llmfun.errors import ConfigError, ModelError
from tests.support.model_server import ModelServer, say
from tests.support.remote_models import connect


@pytest.fixture
def certificate(tmp_path):
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    name = x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(signed.public_bytes(pem) + secret)
    return tmp_path / "server.pem"


@pytest.fixture
def server(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with ModelServer([say("Hi")], tls=context) as listening:
        yield listening


async def answer(server, **settings):
    async with connect([], server={"url": server.url, "apiKey": "secret", **settings}) as link:
        return (await link.ask()).message.content


async def test_an_untrusted_server_gets_nothing(server):
    with pytest.raises(ModelError, match=r"is not trusted.*SSL_CERT_FILE"):
        await answer(server)
    assert server.visits == []


async def test_a_private_authority_can_be_named(server, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert await answer(server) == "Hi"


async def test_checking_can_be_switched_off(server):
    assert await answer(server, verifySslCert=False) == "Hi"


async def test_a_missing_certificate_file_is_explained(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        await answer(server)
