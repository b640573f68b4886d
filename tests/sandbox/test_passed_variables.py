"""`--pass-env` gives commands a value, and keeps it out of all that comes back."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmfun.errors import UsageError
from llmfun.sandbox.base import Command
from llmfun.sandbox.commands import PassedVariables
from llmfun.sandbox.docker.engine import Engine
from llmfun.tools.files import grep_files
from llmfun_worker.exec.output import Masker
from llmfun_worker.protocol import ReadJobRequest, StartJobRequest
from tests.support.sandboxes import docker_sandbox, output_of
from tests.support.tools import call_tool, tool_context

SECRET = "ZQXJ-KVWZ-QXJK"


async def test_a_value_reaches_commands_but_not_their_output_nor_the_engine(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    async with docker_sandbox(pass_env=["TOKEN"]) as sandbox:
        assert await output_of(sandbox, "echo ${#TOKEN} $TOKEN") == "14 [masked:TOKEN]\n"
        live = []
        line = "for n in $(seq 20000); do printf $TOKEN; done >&2"
        cut = await sandbox.run(Command(line, max_output=999), lambda _, data: live.append(data))
        assert b"".join(live) == b"[masked:TOKEN]" * 20000
        assert "were cut" in cut.stderr and not set("ZQXJ") & set(cut.stderr)
        job = await sandbox.call(StartJobRequest(argv=["sh", "-c", "echo $TOKEN"], command="echo"))
        read = await sandbox.call(ReadJobRequest(id=job.id, max_output=100, wait=50))
        assert read.output == "[masked:TOKEN]\n"
        await output_of(sandbox, 'printf "a%290s$TOKEN%400s$TOKEN%72s@%400s" "" "" "" "" > wide')
        for pattern in ("^a", "@"):  # One excerpt would end inside the value, and one start there.
            found = await call_tool(grep_files, tool_context(sandbox), pattern=pattern)
            assert SECRET in found.text  # Whole, so that the host's dispatcher masks it.
        container = Engine().client.api.inspect_container((await output_of(sandbox, "hostname")).strip())
        assert SECRET not in str(container)


@given(st.lists(st.text("abc", min_size=1, max_size=5).map(str.encode), max_size=10))
def test_masking_does_not_depend_on_how_the_output_was_read(reads):
    labels = {b"aba": b"<1>", b"abab": b"<2>", b"ca": b"<3>"}
    whole, piecewise = Masker(labels), Masker(labels)
    expected = b"".join(map(whole.feed, [b"".join(reads), b""]))
    assert b"".join(map(piecewise.feed, [*reads, b""])) == expected
    assert not any(secret in expected for secret in labels)


def test_other_results_are_masked_in_each_spelling_and_short_values_are_not(monkeypatch):
    for name, value in {"KEY": 'first "line"\nsecond line', "CI": "true", "WORD": "masked"}.items():
        monkeypatch.setenv(name, value)
    mask = PassedVariables(["KEY", "CI", "WORD"]).mask
    assert mask('1: first "line"\n2: second line true') == "1: [masked:KEY]\n2: [masked:KEY] true"
    assert mask(mask(r'"first \"line\"\nsecond line"')) == '"[masked:KEY]"'


@pytest.mark.parametrize(
    ("given", "advice"), [("NOT_SET", "not set"), (f"A={SECRET}", "a name, not a value")]
)
def test_a_mistake_is_explained_without_showing_a_value(given, advice):
    with pytest.raises(UsageError, match=advice) as error:
        PassedVariables([given])
    assert SECRET not in str(error.value)
