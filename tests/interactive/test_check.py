"""`--check` in the interactive agent."""

import pytest

from llmfun.errors import UsageError
from llmfun.interactive.setup_offer import offer_record
from tests.support.chat_drivers import headless, on_screen
from tests.support.model_server import ModelServer, say
from tests.support.scripts import write
from tests.tui.terminal import on_terminal


def checked(project, command="grep two notes.txt", **more):
    return project.configure(agent={"check": command, "checkRounds": 1, **more})


async def test_each_task_is_checked_and_a_command_is_not(project):
    async with headless(checked(project), [write("notes.txt", "two\n"), write("notes.txt", "3\n")]) as ui:
        assert "check" not in await ui.send("!echo hello")
        assert "The check passed" in await ui.send("Count to two")
        assert "error: The check `grep two notes.txt` is red" in await ui.send("Count on")


async def test_a_missing_program_is_a_message_and_the_chat_goes_on(project):
    async with headless(checked(project, "no-such-runner"), lambda _: say("Done.")) as ui:
        assert "error: The check `no-such-runner` cannot start" in await ui.send("Count to two")
        assert "still here" in await ui.send("!echo still here")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"check": "auto"}, "found no test command"), ({"attempts": 2}, "--attempts needs --check")],
)
async def test_a_check_that_cannot_work_is_refused_before_the_chat_opens(project, settings, cause):
    with pytest.raises(UsageError, match=cause):
        async with headless(project.configure(agent=settings)):
            pass
    assert project.invocation().sessions.listing() == []


async def test_the_check_runs_in_the_environment_that_env_chose(bench):
    bench.with_own_setup("cp /bin/true ~/runner")
    checked(bench, "~/runner").configure(sandboxConfig={"defaultEnvironment": "base"})
    async with headless(bench.write({"a.txt": ""}), lambda _: say("Done.")) as ui:
        assert "cannot start" in await ui.send("Build it")
        await ui.send("/env own")
        assert "The check passed" in await ui.send("/continue")


@pytest.mark.slow
async def test_the_check_has_what_an_accepted_offer_of_setup_made(bench):
    steps = '{"postCreateCommand": "echo yes > $HOME/installed"}'
    checked(bench, "grep yes ~/installed").write({".devcontainer/devcontainer.json": steps, "a.py": ""})
    offer_record(bench.invocation().project).update(made=True, accepted=True)
    async with headless(bench, [say("Done.")]) as ui:
        assert "The check passed" in await ui.send("Look")


def held_check(project):
    """Makes the check of a patch wait. Returns the file that lets it end."""
    release = project.folder / "release"
    checked(project, f"grep two notes.txt && until test -e {release}; do sleep 0.05; done")
    return release


async def test_a_running_check_shows_in_the_app_and_can_be_stopped(project):
    release = held_check(project)
    async with on_screen(project, [write("notes.txt", "two\n"), say("Done.")]) as ui:
        await ui.enter("Count")
        await ui.sees("Checking $ grep two")
        await ui.press("escape")
        await ui.sees("Stopped.")
        await ui.loses("Checking $")
        release.touch()
        await ui.enter("/continue")
        await ui.sees("The check passed")


def test_a_running_check_shows_in_the_repl(project):
    release = held_check(project)
    with (
        ModelServer([write("notes.txt", "two\n")]) as server,
        on_terminal(project.use(server), "--plain") as terminal,
    ):
        terminal.at_prompt()
        terminal.type("Count\r")
        terminal.sees("Checking $ grep two")
        release.touch()
        terminal.at_prompt("The check passed")
