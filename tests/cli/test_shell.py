"""`llmfun shell` works while another llmfun process has the chat session open."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from tests.support.keyboard import at_keyboard
from tests.support.sandboxes import output_of
from tests.support.waiting import eventually


@asynccontextmanager
async def shell(bench, *arguments):
    """Starts the real command on a terminal. Yields it, and a function that types and awaits some text."""
    with (
        at_keyboard() as user,
        bench.start("shell", *arguments, stdin=user.terminal, stdout=user.terminal) as process,
    ):
        try:
            yield process, user.type
        finally:
            with suppress(ProcessLookupError):
                process.kill()


async def test_a_shell_joins_the_open_sandbox_and_its_edits_join_the_diff(bench):
    bench.write({"a.txt": "one\n"})
    async with bench.runner() as runner:
        await output_of(await runner.workarea.sandbox(), "echo from-the-agent > /tmp/scratch")
        async with shell(bench) as (process, type_in):
            await type_in(b"", expect=b"/workarea$")
            await type_in(b"cat /tmp/scratch\r", expect=b"from-the-agent")
            await type_in(b"echo two >> a.txt; exit 7\r", expect=b"")
            assert await asyncio.to_thread(process.wait) == 7
        assert "+two" in (await asyncio.to_thread(bench.run, "diff")).stdout


async def test_edits_are_kept_when_either_side_leaves_first(bench):
    bench.write({"a.txt": "one\n"}).without_container()
    async with asyncio.timeout(120), AsyncExitStack() as shells:
        async with bench.runner() as runner:
            for word in (b"killed", b"closed"):
                process, type_in = await shells.enter_async_context(shell(bench))
                await type_in(b"echo %s >> a.txt; echo $((6 * 7))nd\r" % word, expect=b"42nd")
                if word == b"killed":
                    process.kill()
                    await eventually(lambda: runner.workarea.changes.look(lambda state: set(state.changed)))
        assert "closed this chat session" in (await asyncio.to_thread(process.communicate))[1]
    assert "+killed\n+closed" in bench.run("diff").stdout


async def test_an_unknown_environment_is_named_and_the_other_process_goes_on(bench):
    bench.write({"a.txt": "one\n"}).without_container()
    async with bench.runner() as runner, shell(bench, "--env", "nowhere") as (process, _):
        assert "nowhere" in (await asyncio.to_thread(process.communicate))[1] and process.returncode
        assert await output_of(await runner.workarea.sandbox(), "cat a.txt") == "one\n"
