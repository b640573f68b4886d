"""Starts, signals and reaps every child of the worker.

There is one reaper and one table: a second `wait` anywhere, as in `subprocess`, would steal exit codes.
"""

import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

READ_BYTES = 64 << 10  # Of a process's output at a time.

Wiring = Literal["command", "helper", "job", "terminal"]
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Process:
    """A child process that leads its own session. The descriptor of a stream that it lacks is -1."""

    def __init__(self, pid: int, stdin: int, stdout: int, stderr: int) -> None:
        self.pid = pid
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.exit_code: int | None = None
        self.killed_for: str | None = None  # The limit that it was killed for.
        self.exited, self._exit_signal = os.pipe()  # Readable once the process has exited.
        self._group_is_gone = False
        self._warned_groups: set[int] = set()
        self._running = threading.Lock()
        self._running.acquire()

    def reaped(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        self.exit_code = code if code >= 0 else 128 - code
        os.close(self._exit_signal)
        self._running.release()

    def wait(self) -> int:
        with self._running:
            assert self.exit_code is not None
            return self.exit_code

    def exits_within(self, seconds: float) -> bool:
        if self._running.acquire(timeout=seconds):
            self._running.release()
        return self.exit_code is not None

    def group_is_alive(self) -> bool:
        """Returns True if the process group exists. False is cached, since process ids get reused."""
        self._group_is_gone = self._group_is_gone or not signal_group(self.pid, 0)
        return not self._group_is_gone

    def terminate(self) -> None:
        """Sends SIGTERM to the child and its descendants, and remembers their groups for a later `kill`."""
        self._warned_groups = self._groups()
        for group in self._warned_groups:
            signal_group(group, signal.SIGTERM)

    def kill(self) -> None:
        groups, self._warned_groups = self._groups() | self._warned_groups, set()
        for group in groups:
            signal_group(group, signal.SIGKILL)

    def end_input(self) -> None:
        stdin, self.stdin = self.stdin, -1
        if stdin >= 0:
            os.close(stdin)

    def close(self) -> None:
        self.end_input()
        for descriptor in (self.stdout, self.stderr, self.exited):
            if descriptor >= 0:
                os.close(descriptor)
        self.stdout = self.stderr = self.exited = -1

    def _groups(self) -> set[int]:
        return {self.pid, *groups_under(self.pid)} if self.group_is_alive() else set()


class Processes:
    def __init__(self) -> None:
        self.started = 0
        self._table: dict[int, Process] = {}
        self._survived: list[Process] = []  # Those that exited before the rest of their group.
        self.all_reaped = threading.Event()
        self._changed = threading.Condition()
        self._oom_score = _OomScore()
        threading.Thread(target=self._reap).start()

    @property
    def any_alive(self) -> bool:
        with self._changed:
            self._survived = [process for process in self._survived if process.group_is_alive()]
            return bool(self._table or self._survived)

    def spawn(self, argv: Sequence[str], variables: Mapping[str, str], wiring: Wiring) -> Process:
        with _wired(wiring) as (ours, actions), self._changed:
            with self._oom_score.raised():
                pid = _start_session(list(argv), variables, actions)
            process = self._table[pid] = Process(pid, *ours)
            self.started += 1
            self.all_reaped.clear()
            self._changed.notify()
            return process

    def kill_all(self, limit: str | None = None) -> None:
        with self._changed:
            for process in self._table.values():
                process.killed_for = limit
            if os.getpid() == 1:
                # As PID 1, kill(-1) reaches only this container, and no process escapes by forking.
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
                return
            led = {each.pid for each in (*self._table.values(), *self._survived) if each.group_is_alive()}
            for group in (led | groups_under(os.getpid())) - {os.getpgrp()}:
                signal_group(group, signal.SIGKILL)

    def _reap(self) -> None:
        while True:
            started = self.started
            try:
                pid, status = os.wait()
            except ChildProcessError:
                with self._changed:
                    while self.started == started:
                        self.all_reaped.set()
                        self._changed.wait()
                continue
            with self._changed:
                if process := self._table.pop(pid, None):
                    if process.group_is_alive():
                        self._survived.append(process)
                    process.reaped(status)


def _start_session(argv: list[str], variables: Mapping[str, str], actions: list[tuple[Any, ...]]) -> int:
    """Starts a program as the leader of a new session, and returns its process id."""
    try:
        return os.posix_spawn(
            argv[0], argv, variables, file_actions=actions, setsid=True, setsigdef=_IGNORED_BY_PYTHON
        )
    except NotImplementedError:  # A Python that was built for an old C library, as conda-forge's is.
        import subprocess

    def connect() -> None:
        for action, *arguments in actions:
            if action == os.POSIX_SPAWN_OPEN:
                stream, path, flags, _ = arguments
                arguments = [os.open(path, flags), stream]
            os.dup2(*arguments)

    child = subprocess.Popen(argv, env=variables, start_new_session=True, preexec_fn=connect)
    child.returncode = 0  # Keeps `subprocess` from waiting for it, which is the reaper's job.
    return child.pid


class _OomScore:
    """Makes children the kernel's first choice when memory runs out, instead of the worker.

    A child inherits the score, so raising ours for the spawn leaves it no moment to fork with a low one.
    """

    def __init__(self) -> None:
        try:
            self._file: int | None = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._usual = os.read(self._file, 16)
        except OSError:  # macOS and gVisor have no such score.
            self._file = None

    @contextmanager
    def raised(self) -> Iterator[None]:
        if self._file is None:
            yield
            return
        os.write(self._file, b"1000")
        try:
            yield
        finally:
            os.write(self._file, self._usual)


@contextmanager
def _wired(wiring: Wiring) -> Iterator[tuple[list[int], list[tuple[Any, ...]]]]:
    """Yields the worker's ends of a child's three streams, and the spawn actions that connect the child."""
    ours, theirs = [-1, -1, -1], []
    actions: list[tuple[Any, ...]] = []
    try:
        if wiring == "terminal":
            ours[1], device = os.openpty()
            theirs.append(device)
            ours[0] = os.dup(ours[1])
            # A session leader that opens a terminal by name makes it its controlling terminal.
            actions.append((os.POSIX_SPAWN_OPEN, 0, os.ttyname(device), os.O_RDWR, 0))
            actions += [(os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]
        for stream in {"command": (1, 2), "helper": (0, 1, 2), "job": (0, 1), "terminal": ()}[wiring]:
            reader, writer = os.pipe()
            ours[stream], their_end = (writer, reader) if stream == 0 else (reader, writer)
            theirs.append(their_end)
            actions.append((os.POSIX_SPAWN_DUP2, their_end, stream))
        if wiring == "job":
            actions.append((os.POSIX_SPAWN_DUP2, 1, 2))
        yield ours, actions
    except BaseException:
        theirs += [descriptor for descriptor in ours if descriptor >= 0]
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)


def signal_group(group: int, number: int) -> bool:
    """Sends a signal to a process group. Returns True if the group was there."""
    if group <= 1:  # The kernel reads these as "our own group" and "every process".
        return False
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def groups_under(leader: int) -> set[int]:
    """Returns the process groups in or below a session. `timeout`, `setsid` and shells start their own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid, parent, group, session in _process_table():
        children.setdefault(leader if session == leader else parent, []).append((pid, group))
    groups, parents = set(), [leader]
    while parents:
        for pid, group in children.pop(parents.pop(), ()):
            groups.add(group)
            parents.append(pid)
    return groups


def _process_table() -> Iterator[tuple[int, ...]]:
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # It may have just exited.
            if fields := file.read().rpartition(b")")[2].split()[1:4]:
                yield int(name), *map(int, fields)
