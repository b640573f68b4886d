"""A user who types at a pseudo-terminal, for async tests."""

import asyncio
import os
import termios
from contextlib import contextmanager

from tests.support.waiting import eventually


class User:
    """The far side of a pseudo-terminal."""

    def __init__(self):
        self.side, self.terminal = os.openpty()
        self.seen = b""
        self.modes = termios.tcgetattr(self.terminal)
        termios.tcsetwinsize(self.terminal, (30, 100))

    def look(self):
        self.seen += os.read(self.side, 4096)

    async def type(self, keys, expect):
        os.write(self.side, keys)
        await eventually(lambda: expect in self.seen)


@contextmanager
def at_keyboard():
    """Yields a `User`, whose reading the running event loop does."""
    user, loop = User(), asyncio.get_running_loop()
    loop.add_reader(user.side, user.look)
    try:
        yield user
    finally:
        loop.remove_reader(user.side)
        os.close(user.side)
        os.close(user.terminal)
