"""The rules for names, ports and addresses. No test here opens a socket."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun.environments.hosts import Rule, Target, address_of, forward_of, is_public, rules_of
from llmfun.errors import UsageError
from tests.support.network import PUBLIC


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        ("example.org", "example.org:80 EXAMPLE.org.:443", "example.org:22 a.example.org:80 xexample.org:80"),
        ("example.org:8443", "example.org:8443", "example.org:443"),
        ("*.example.org", "a.example.org:443 a.b.example.org:80", "example.org:80 a.example.org.test:80"),
        ("*.example.org:22", "a.example.org:22", "aexample.org:22"),
        ("bücher.example", "xn--bcher-kva.example:443", "bucher.example:443"),
        ("10.1.0.0/16", "10.1.2.3:80 [::ffff:10.1.2.3]:443", "10.2.0.1:80 10.1.2.3:22 example.org:80"),
        ("10.1.0.0/16:5432", "10.1.2.3:5432", "10.1.2.3:80"),
        ("[fd00::/8]:81", "[fd00::1]:81", "[fe00::1]:81 10.0.0.1:81"),
        ("::1", "[0:0:0:0:0:0:0:1]:80", "127.0.0.1:80"),
    ],
)
def test_a_pattern_matches_only_its_hosts_and_ports(pattern, allowed, refused):
    rule = Rule.parse(pattern)
    assert all(rule.matches(Target.parse(text)) for text in allowed.split())
    assert not any(rule.matches(Target.parse(text)) for text in refused.split())


@pytest.mark.parametrize(
    "pattern",
    [
        "",
        "*",
        "*.",
        "a.*.org",
        "a b",
        "a,b",
        "a:0",
        "a:65536",
        "a:",
        "http://a",
        "a/path",
        "u@a",
        "10.1",
        "0x7f",
    ],
)
def test_a_malformed_pattern_is_refused_by_name(pattern):
    with pytest.raises(UsageError, match="cannot be allowed") as refusal:
        rules_of([pattern])
    assert repr(pattern) in str(refusal.value)


INSIDE = """
    127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 192.0.0.8 224.0.0.1 240.0.0.1
    :: ::1 fe80::1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::
"""


@pytest.mark.parametrize("text", INSIDE.split())
def test_an_address_inside_a_network_is_not_public_in_any_spelling(text):
    assert not is_public(address_of(text))


@pytest.mark.parametrize("text", [PUBLIC, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}", "2606:2800:220:1::1"])
def test_an_address_on_the_internet_is_public(text):
    assert is_public(address_of(text))


NAMES = st.from_regex(r"[a-z][a-z0-9-]{0,5}(\.[a-z]{2,4}){0,2}", fullmatch=True) | st.just("packages")
HOSTS = NAMES | st.ip_addresses(v=4).map(str) | st.ip_addresses(v=6).map("[{}]".format)


@settings(max_examples=60)
@given(HOSTS, st.sampled_from([80, 443, 22, 65535]))
def test_the_pattern_in_a_refusal_allows_that_very_connection(host, port):
    target = Target.parse(f"{host}:{port}")
    assert rules_of([target.pattern])[0].matches(target)


def test_a_forward_names_its_local_port_or_keeps_the_services():
    assert forward_of("db.example.org:5432") == (5432, Target("db.example.org", 5432))
    assert forward_of("6000:[::1]:5432") == (6000, Target("::1", 5432))
    for text in ("5432", "db", "0:db:1", "a:b:c"):
        with pytest.raises(UsageError, match=r"sandboxConfig\.forward"):
            forward_of(text)
