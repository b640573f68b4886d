"""The help, and what a newcomer is told for a line that names no command."""

import re

import pytest
from typer.testing import CliRunner

from llmfun.cli.main import build
from tests.support.references import commands, visible


def test_a_review_offers_none_of_the_flags_that_it_refuses():
    offered = {name: {flag for each in visible(parser) for flag in each.opts} for name, parser in commands()}
    refused = {"--check", "--attempts", "--receipt", "--verify", "--in-place", "--expose", "--output-schema"}
    assert refused <= offered["llmfun agent"]
    assert not refused & offered["llmfun review"]
    assert {"--base", "--setup", "--max-cost"} <= offered["llmfun review"]


def test_help_shows_each_commands_page_and_nothing_shows_a_python_type():
    app = build()
    for words in [[], *(name.split()[1:] for name, _ in commands())]:
        page = CliRunner().invoke(app, ["help", *words], prog_name="llmfun").stdout
        assert f"Usage: {' '.join(['llmfun', *words])} " in page
        assert not re.search(r"<(bool|str|int|float|Path|list\S*)>|Usage: .*(\[\[|\{)", page), words


def test_a_flag_with_fixed_choices_shows_them():
    assert "github|gitlab|gitea" in CliRunner().invoke(build(), ["help", "publish"]).stdout


def test_help_is_the_page_of_the_flag_and_runs_nothing(bench):
    assert (
        bench.run("help", "config", "set").stdout.strip() == bench.run("config", "set", "-h").stdout.strip()
    )
    assert "`llmfun exec` has no command `ls`" in bench.run("help", "exec", "ls", expect=2).stderr


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (["fix the tests"], "\n  llmfun -p 'fix the tests'\n"),
        (["-w", ".", "fix", "the", "[tests]", "--setup"], "llmfun -p 'fix the [tests]'"),
        (["init"], "Did you mean `llmfun config init`?"),
        (["version"], "Did you mean `llmfun --version`?"),
        (["--model", "absent.gguf", "diff"], "`diff` is taken as the task"),
        (["aply"], "Did you mean 'apply'?"),
    ],
)
def test_a_task_in_a_commands_place_is_shown_the_right_form(bench, line, advice):
    assert advice in bench.without_container().refusal(*line)
