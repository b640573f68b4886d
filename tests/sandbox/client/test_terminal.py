"""A shell in the sandbox behaves as one on the user's own terminal."""

import asyncio
import os
import signal
import termios

import pytest

from llmfun.errors import UsageError
from llmfun.sandbox.client.terminal import run_terminal
from tests.support.keyboard import at_keyboard
from tests.support.sandboxes import docker_sandbox, host_sandbox
from tests.support.waiting import eventually


@pytest.fixture
async def user():
    with at_keyboard() as user:
        yield user


async def test_a_shell_gets_keys_sizes_and_ctrl_c_and_the_terminal_is_restored(user):
    async with docker_sandbox() as sandbox:
        shell = asyncio.create_task(run_terminal(sandbox, keyboard=user.terminal, screen=user.terminal))
        await user.type(b"", expect=b"/workarea$")
        await user.type(b"stty size\r", expect=b"30 100")
        # At each prompt readline reads the size and writes it back, which can undo a change made just then.
        waits = b"echo $((3 * 7))st; until stty size | grep 40; do sleep 0.02; done\r"
        await user.type(waits, expect=b"21st")
        termios.tcsetwinsize(user.terminal, (40, 120))
        os.kill(os.getpid(), signal.SIGWINCH)
        await user.type(b"", expect=b"40 120")
        await user.type(b"sh -c 'echo $((6 * 7))nd; exec sleep 999'\r", expect=b"42nd")
        await user.type(b"\x03", expect=b"^C")
        await user.type(b"echo status $?\r", expect=b"status 130")
        await user.type(b"sleep 999 & exit 7\r", expect=b"exit 7")
        assert await shell == 7
    assert termios.tcgetattr(user.terminal) == user.modes


async def test_cancelling_restores_the_terminal(user, tmp_path):
    async with host_sandbox(tmp_path) as sandbox:
        shell = asyncio.create_task(
            run_terminal(sandbox, ["cat"], keyboard=user.terminal, screen=user.terminal)
        )
        await eventually(lambda: termios.tcgetattr(user.terminal) != user.modes)
        shell.cancel()
        await asyncio.wait([shell])
    assert termios.tcgetattr(user.terminal) == user.modes


async def test_without_a_terminal_the_error_names_exec(tmp_path):
    async with host_sandbox(tmp_path) as sandbox:
        with open(os.devnull) as nothing, pytest.raises(UsageError, match="llmfun exec"):
            await run_terminal(sandbox, keyboard=nothing.fileno())
