"""Memory: one Markdown file per topic, in folders that the user may edit too."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from llmfun import logs
from llmfun.config.schema import Config
from llmfun.errors import StoreError, UnsafeFile, UsageError
from llmfun.memory.ranking import rank
from llmfun.memory.topic import USER, Topic, read_topic, topic_bytes
from llmfun.project.root import Project
from llmfun.safefs import locked, read_regular, write_atomically
from llmfun.text import revealed, storable

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*")
_LONGEST_NAME = 200  # Leaves room in the file name for an archived copy's timestamp.
_BACKUPS_KEPT = 5


class Memory:
    """The topics. Calls block, and are safe across threads and processes. Removed topics go to `archive/`."""

    def __init__(self, config: Config, project: Project) -> None:
        self._config = config
        self._limits = config.memory_config
        self._project = project
        self._warned: set[Path] = set()
        self._seen: dict[tuple[str, str], str] = {}  # By (agent, topic): the text last read or written.

    @property
    def folder(self) -> Path:
        """The folder that is written to. The others are read-only."""
        return self._areas[0]

    def topics(self) -> list[Topic]:
        """Returns all topics, newest first. If two share a name, the one in the earlier folder wins."""
        with self._explaining():
            found = {topic.name: topic for area in reversed(self._areas) for topic in self._topics_in(area)}
        return sorted(found.values(), key=lambda topic: (-topic.modified, topic.name))

    def read(self, name: str, reader: str | None = None) -> Topic | None:
        """Returns a topic, or None. Marks it as recently used, and records the text that `reader` saw."""
        with self._explaining():
            topic = self._find(name)
            if topic and topic.path.parent == self.folder:
                self._mark_used(name)
        if reader:
            self._seen[reader, name] = topic.text if topic else ""
        return topic

    def write(self, name: str, text: str, author: str) -> list[str]:
        """Replaces the topic. Returns the names of those that were archived to make room."""
        path = self.folder / self._file_name(name)
        text = self._checked(text)
        with self._changing():
            self._check_unchanged(name, author)
            old = read_topic(path) if os.path.lexists(path) else None
            surplus = [] if old else self._surplus()
            if old and old.author == USER:
                write_atomically(self._archive_path(path), read_regular(path))
            write_atomically(path, topic_bytes(text, author, old.created if old else time.time()))
            self._seen[author, name] = read_topic(path).text
            self._archive([topic.path for topic in surplus])
        return [topic.name for topic in surplus]

    def remove(self, name: str, author: str = "") -> bool:
        """Archives a topic. Returns False if there is no such topic."""
        with self._changing():
            self._check_unchanged(name, author)
            topic = self._find(name)
            if topic and topic.path.parent != self.folder:
                raise UsageError(f"The topic {name} is in a read-only memory folder. Write over it instead.")
            self._archive([topic.path] if topic else [])
            self._seen.pop((author, name), None)
        return topic is not None

    def search(self, query: str, limit: int = 5) -> list[tuple[Topic, float]]:
        """Finds topics by shared words, best first. It needs no model and no index."""
        return rank(self.topics(), query)[:limit]

    def backup(self) -> Path:
        """Copies the writable folder's topics, for `restore`. The newest few backups are kept."""
        with self._changing():
            backups = self.folder / ".backups"
            backups.mkdir(mode=0o700, exist_ok=True)
            unfinished = Path(tempfile.mkdtemp(dir=backups, prefix="."))
            for topic in self._topics_in(self.folder):
                _copy(topic, unfinished)
            backup = unfinished.rename(backups / str(time.time_ns()))
            for old in sorted(backups.iterdir())[:-_BACKUPS_KEPT]:
                shutil.rmtree(old)
        return backup

    def restore(self, backup: Path, *, only: Collection[str] | None = None) -> None:
        """Restores all topics, or `only` some, and archives newer text. Running it again is safe."""
        with self._changing():
            if not backup.is_dir():
                raise StoreError(f"The memory backup {backup} is gone, so memory was left as it is.")
            saved = {each.name: each for each in self._topics_in(backup) if only is None or each.name in only}
            current = [each for each in self._topics_in(self.folder) if only is None or each.name in only]
            self._archive(
                [now.path for now in current if now.name not in saved or saved[now.name].text != now.text]
            )
            for topic in saved.values():
                _copy(topic, self.folder)

    @property
    def _areas(self) -> tuple[Path, ...]:
        return self._config.memory_area or (self._project.store_dir / "memory",)

    def _find(self, name: str) -> Topic | None:
        paths = (area / self._file_name(name) for area in self._areas)
        path = next(filter(os.path.lexists, paths), None)
        return read_topic(path) if path else None

    def _check_unchanged(self, name: str, author: str) -> None:
        """Raises `UsageError` if the topic changed since `author` read it, as a write would undo that."""
        if (seen := self._seen.get((author, name))) is not None:
            topic = self._find(name)
            if seen != (topic.text if topic else ""):
                raise UsageError(
                    f"The topic {name} has changed since you saw it, so it was left alone. Read it again."
                )

    def _file_name(self, name: str) -> str:
        longest = min(self._config.tool_limits.max_topic_length, _LONGEST_NAME)
        if not _NAME.fullmatch(name) or len(name) > longest:
            raise UsageError(
                f"{name[:longest]!r} is not a topic name. Use up to {longest} letters, digits and "
                "underscores, such as build_tips."
            )
        return f"{name}.md"

    def _checked(self, text: str) -> str:
        data = revealed(storable(text)).encode()
        if not data.strip():
            raise UsageError("The content is blank. To forget a topic, remove it.")
        if len(data) > self._limits.max_topic_bytes:
            raise UsageError(
                f"The content is {len(data):,} bytes, and a topic holds {self._limits.max_topic_bytes:,}. "
                "Shorten it, or split it into several topics."
            )
        return data.decode()

    def _topics_in(self, folder: Path) -> list[Topic]:
        topics = []
        for path in _markdown_in(folder):
            try:
                if not _NAME.fullmatch(path.stem):
                    raise UnsafeFile("Rename it with only letters, digits, underscores and hyphens.")
                topics.append(read_topic(path))
            except (OSError, UnsafeFile, StoreError) as error:
                self._warn_once(path, f"The memory file {path} was skipped. {error}")
        return topics

    def _surplus(self) -> list[Topic]:
        """Returns the topics to prune so that one more fits: the least recently used, never the user's."""
        topics = self._topics_in(self.folder)
        excess = max(len(topics) + 1 - self._limits.max_topics, 0)
        prunable = sorted((topic for topic in topics if topic.author != USER), key=self._last_used)
        if len(prunable) < excess:
            raise StoreError(
                f"Memory is full with {len(topics)} topics, and those that the user wrote are never pruned. "
                "Add to an existing topic, or raise memoryConfig.maxTopics."
            )
        return prunable[:excess]

    def _mark_used(self, name: str) -> None:
        marker = self.folder / ".used" / name
        try:
            marker.parent.mkdir(mode=0o700, exist_ok=True)
            marker.touch()
        except OSError as error:
            self._warn_once(marker.parent, f"Cannot record which memory topics are in use: {error}.")

    def _last_used(self, topic: Topic) -> float:
        marker = self.folder / ".used" / topic.name
        return max(topic.modified, marker.stat().st_mtime if marker.exists() else 0)

    def _archive(self, paths: list[Path]) -> None:
        for path in paths:
            path.rename(self._archive_path(path))
            (self.folder / ".used" / path.stem).unlink(missing_ok=True)
        newest_first = _markdown_in(self.folder / "archive", "[0-9]" * 19 + "-*.md")[::-1]
        for old in newest_first[self._limits.max_archived :]:
            old.unlink()

    def _archive_path(self, path: Path) -> Path:
        (self.folder / "archive").mkdir(mode=0o700, exist_ok=True)
        return self.folder / "archive" / f"{time.time_ns()}-{path.name}"

    def _warn_once(self, path: Path, text: str) -> None:
        if path not in self._warned:
            self._warned.add(path)
            logs.warning(text)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._explaining(), locked(self.folder / ".lock"):
            yield

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot use the memory in {self.folder}: {error}. Check permissions and free disk space."
            ) from error


def _markdown_in(folder: Path, pattern: str = "[!.]*.md") -> list[Path]:
    return sorted(folder.glob(pattern))


def _copy(topic: Topic, folder: Path) -> None:
    write_atomically(folder / topic.path.name, read_regular(topic.path))
    os.utime(folder / topic.path.name, (topic.modified, topic.modified))
