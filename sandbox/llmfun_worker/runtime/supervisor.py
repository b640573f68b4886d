"""Holds what all operations share: the commands' variables, processes and threads, and their limits."""

import errno
import filecmp
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue
from typing import TypeVar

from llmfun_worker.protocol import TOOLBOX, TOOLBOX_LOADER, Refusal, WorkerSettings
from llmfun_worker.runtime.limits import OOM_KILLS, REFUSED_FORKS, Counter, DiskWatch
from llmfun_worker.runtime.processes import Process, Processes, Wiring

TOOLBOX_RIPGREP = f"{TOOLBOX}/bin/rg"
TOOLBOX_SHELLS = {name: f"{TOOLBOX}/bin/{name}" for name in ("sh", "bash")}
# Preloading libc by path saves the loader a search through some twenty folders.
SHELL_LOADER = (*TOOLBOX_LOADER, "--preload", f"{TOOLBOX}/lib/libc.so.6")
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
RECOVERY_ATTEMPTS = 20
REAPING_SECONDS = 5
SPARE_THREADS = 2
MAX_IDLE_THREADS = 8

ResultT = TypeVar("ResultT")
Task = Callable[[], object]


class Supervisor:
    def __init__(self, settings: WorkerSettings) -> None:
        self.root = settings.root
        self.home = settings.home
        self.variables = {"PATH": DEFAULT_PATH, **_inherited_variables(), **settings.variables}
        self.variables["PATH"] = f"{self.home}/.local/bin:{self.variables['PATH']}"  # Where pip installs.
        self.secrets = {os.fsencode(value): label.encode() for value, label in settings.secrets.items()}
        self.processes = Processes()
        self._contained = os.getpid() == 1
        self.ripgrep = TOOLBOX_RIPGREP if self._contained else _find("rg", self.variables["PATH"])
        # Outside a container, the cgroup's counts would be those of other programs.
        self.oom_kills = Counter(*OOM_KILLS) if self._contained else Counter(b"")
        self._refused_forks = Counter(*REFUSED_FORKS) if self._contained else Counter(b"")
        self._refused_forks_seen = 0
        self._making_room = threading.Lock()
        self._disk = DiskWatch(settings.limited_folders, settings.disk_limit)
        self._started_seen = 0
        self._threads = Threads()
        self._programs: dict[tuple[str, str], list[str]] = {}
        self._notes: deque[str] = deque(maxlen=8)

    def spawn(self, argv: Sequence[str], variables: Mapping[str, str], wiring: Wiring) -> Process:
        variables = {**self.variables, **variables}
        program = self._program(argv[0], variables["PATH"])
        try:
            return self._with_room(lambda: self.processes.spawn([*program, *argv[1:]], variables, wiring))
        except ValueError as error:
            raise Refusal(f"The command cannot be run: {error}. Remove any NUL character.") from error
        except OSError as error:
            self._programs.clear()
            if error.errno != errno.E2BIG:
                raise
            raise Refusal("The command is too long. Write it to a file, and run that file.") from error

    def has_program(self, name: str) -> bool:
        """Returns True if the program is in PATH, or was when it was last looked for."""
        try:
            return bool(self._program(name, self.variables["PATH"]))
        except Refusal:
            return False

    def runs_from_toolbox(self, shell: str) -> bool:
        return self._program(shell, self.variables["PATH"])[-1] == TOOLBOX_SHELLS[shell]

    def spawn_helper(self, argv: Sequence[str]) -> Process:
        return self.spawn([*TOOLBOX_LOADER, *argv] if argv[0] == TOOLBOX_RIPGREP else argv, {}, "helper")

    def in_background(self, task: Task) -> None:
        self._with_room(lambda: self._threads.run(task))

    def take_notes(self) -> list[str]:
        """Returns the notes about limits that the model has not yet been given."""
        self._enforce_process_limit()
        notes, self._notes = self._notes, deque(maxlen=self._notes.maxlen)
        return list(dict.fromkeys(notes))

    def enforce_limits(self) -> None:
        self._enforce_process_limit()
        started, self._started_seen = self._started_seen, self.processes.started
        if (self.processes.any_alive or started != self._started_seen) and self._disk.grew_past_limit():
            self._notes.append(
                f"The workarea grew to {self._disk.size >> 20:,} MB, past its limit of "
                f"{self._disk.limit >> 20:,} MB (sandboxConfig.diskLimitMb), so every running process was "
                "killed. Delete the large files before going on."
            )
            self.processes.kill_all("disk_limit")
            self.processes.all_reaped.wait(REAPING_SECONDS)
            self._disk.tolerate()

    def _program(self, name: str, path: str) -> list[str]:
        """Returns the argv prefix for a program. It is cached, as a PATH search can cost a spawn's time."""
        if (name, path) not in self._programs:
            if (file := _find(name, path)) is None:
                raise Refusal(f"There is no program `{name}` in this environment. Choose one that has it.")
            # If the toolbox has the same shell, use that: it starts twice as fast as from FUSE storage.
            ours = TOOLBOX_SHELLS.get(name, "") if self._contained else ""
            is_ours = os.path.exists(ours) and filecmp.cmp(file, ours, shallow=False)
            self._programs[name, path] = [*SHELL_LOADER, "--argv0", file, ours] if is_ours else [file]
        return self._programs[name, path]

    def _enforce_process_limit(self) -> None:
        with self._making_room:
            if self._refused_forks.read() > self._refused_forks_seen:
                self._make_room()

    def _make_room(self) -> None:
        self._notes.append(
            "The container reached its limit on processes (sandboxConfig.processLimit), so every running "
            "process was killed, background jobs too. Start fewer at a time."
        )
        self.processes.kill_all("process_limit")
        self.processes.all_reaped.wait(REAPING_SECONDS)  # Until then, they still count against the limit.
        self._refused_forks_seen = self._refused_forks.read()

    def _with_room(self, start: Callable[[], ResultT]) -> ResultT:
        """Starts a process or a thread. At the process limit, it kills every process and tries again."""
        for _ in range(RECOVERY_ATTEMPTS if self._contained else 0):
            try:
                return start()
            except (BlockingIOError, RuntimeError):
                with self._making_room:
                    self._make_room()
                time.sleep(0.05)  # Our own threads count too, and end soon after their commands.
        return start()


def _inherited_variables() -> dict[str, str]:
    """Returns the image's variables, without Podman's own proxy settings, which may hold a password."""
    return {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}


def _find(program: str, path: str) -> str | None:
    candidates = [program] if "/" in program else [f"{folder or '.'}/{program}" for folder in path.split(":")]
    return next((file for file in candidates if os.access(file, os.X_OK) and os.path.isfile(file)), None)


class Threads:
    """A pool of reusable threads, since starting one is slow, and fails at the process limit."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[Task]] = []
        self._idle.extend(self._start() for _ in range(SPARE_THREADS))

    def run(self, task: Task) -> None:
        """Runs `task` on an idle or new thread. Raises `RuntimeError` if no thread can be started."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = self._start()
        inbox.put(task)

    def _start(self) -> SimpleQueue[Task]:
        inbox: SimpleQueue[Task] = SimpleQueue()
        threading.Thread(target=self._work, args=(inbox,), daemon=True).start()
        return inbox

    def _work(self, inbox: SimpleQueue[Task]) -> None:
        while True:
            inbox.get()()
            if len(self._idle) >= MAX_IDLE_THREADS:
                return
            self._idle.append(inbox)
