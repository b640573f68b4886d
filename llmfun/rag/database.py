"""A RAG or dialogue database: its schema, and its SQLite file.

The file is opened on first use, migrated, shared between processes, and set aside if it is damaged.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import apsw

from llmfun.errors import StoreError
from llmfun.safefs import locked, set_aside

APPLICATION_ID = int.from_bytes(b"LfRg")

CHUNKS_IN_SCOPE = """
    SELECT c.id FROM chunks c JOIN sources s ON s.id = source WHERE kind = ? AND last_turn >= ?
"""

# A database's version is the number of these that it has run, so only ever append.
MIGRATIONS = (
    """
    -- One for each embedder that has written here. Vectors compare only within a space.
    CREATE TABLE spaces(
        id INTEGER PRIMARY KEY, embedder TEXT NOT NULL UNIQUE, dimensions INTEGER NOT NULL, centre BLOB
    );
    CREATE TABLE sources(
        id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, title TEXT NOT NULL,
        owner TEXT NOT NULL, first_turn INTEGER NOT NULL, last_turn INTEGER NOT NULL, digest TEXT NOT NULL,
        time REAL NOT NULL, chunks INTEGER NOT NULL, space INTEGER REFERENCES spaces, UNIQUE(kind, key)
    );
    CREATE INDEX sources_by_space ON sources(space, chunks);
    CREATE TABLE texts(source INTEGER PRIMARY KEY REFERENCES sources ON DELETE CASCADE, text TEXT NOT NULL);
    CREATE TABLE chunks(
        id INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
        start INTEGER NOT NULL, stop INTEGER NOT NULL, start_line INTEGER NOT NULL, end_line INTEGER NOT NULL,
        label TEXT NOT NULL
    );
    CREATE INDEX chunks_by_source ON chunks(source);
    CREATE VIRTUAL TABLE terms USING fts5(
        label, body, content='', contentless_delete=1, tokenize='porter unicode61 remove_diacritics 2'
    );
    CREATE TABLE vectors(
        chunk INTEGER PRIMARY KEY REFERENCES chunks ON DELETE CASCADE,
        space INTEGER NOT NULL, vector BLOB NOT NULL
    );
    -- One bit for each dimension of each vector, for a block of chunk ids at a time.
    CREATE TABLE signs(
        space INTEGER NOT NULL, block INTEGER NOT NULL, chunks BLOB NOT NULL, bits BLOB NOT NULL,
        PRIMARY KEY(block, space)
    );
    -- The paths that were added or removed, which a sync with no paths goes by.
    CREATE TABLE roots(
        path TEXT NOT NULL, include TEXT NOT NULL, exclude TEXT NOT NULL, removed INTEGER NOT NULL,
        PRIMARY KEY(path, include, exclude)
    );
    -- What was said, from which a dialogue database's episodes are made.
    CREATE TABLE utterances(
        entry INTEGER PRIMARY KEY, turn INTEGER NOT NULL, role TEXT NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX utterances_by_turn ON utterances(turn);
    """,
)

# An `own` file is in llmfun's data folder. A `named` one is the user's choice, and may be an unrelated file.
Access = Literal["own", "named", "read-only"]
_BUSY_MILLISECONDS = 20_000
_SIDE_FILES = ("-wal", "-shm")
_DAMAGE = (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError)


class Database:
    def __init__(self, path: Path, access: Access = "own") -> None:
        self.path = path
        self._access = access
        self._lock = threading.RLock()
        self._connection: apsw.Connection | None = None
        self._inode: int | None = None

    def exists(self) -> bool:
        with self._explaining():
            return _inode(self.path) is not None

    def reading(self) -> AbstractContextManager[apsw.Connection]:
        """Opens a transaction that sees one snapshot, whatever other processes write meanwhile."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[apsw.Connection]:
        """Opens a transaction that stores all of its changes, or none."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close(True)
            self._connection = None

    def delete(self) -> None:
        self.close()
        for suffix in (*_SIDE_FILES, ""):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[apsw.Connection]:
        with self._lock, self._explaining():
            connection = self._connected()
            if connection.in_transaction:
                yield connection
                return
            connection.execute(begin)
            try:
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection is self._connection and connection.in_transaction:
                    connection.execute("ROLLBACK")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            try:
                yield
            except _DAMAGE as error:
                self._set_aside(error)
                raise StoreError(
                    f"{self.path} was damaged, so an empty database took its place. Index its sources again."
                ) from error
        except apsw.BusyError as error:
            raise StoreError(f"Another process keeps {self.path} locked. Try again when it ends.") from error
        except (apsw.Error, OSError) as error:
            raise StoreError(
                f"Cannot use {self.path}: {error}. Check the path, its permissions and the free disk space."
            ) from error

    def _connected(self) -> apsw.Connection:
        if self._connection and _inode(self.path) != self._inode:  # Another process moved or deleted it.
            self.close()
        if not self._connection:
            try:
                self._connection = self._open()
            except _DAMAGE as error:
                self._set_aside(error)
                self._connection = self._open()
        return self._connection

    def _open(self) -> apsw.Connection:
        if self._access == "read-only":
            return self._open_read_only()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # O_EXCL: closing a second descriptor would drop SQLite's locks.
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        self._inode = _inode(self.path)
        connection = _connect(self.path, "mode=rw")
        if self._version(connection) < len(MIGRATIONS):
            with self._alone():  # SQLite does not wait for another process that is also turning on WAL.
                self._migrate(connection)
        connection.execute("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        return connection

    def _open_read_only(self) -> apsw.Connection:
        self._inode = _inode(self.path)
        # A reader needs SQLite's side files, and cannot make them in a read-only folder.
        idle = not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists()
        connection = _connect(self.path, "immutable=1" if idle else "mode=ro")
        if self._version(connection) < len(MIGRATIONS):
            raise StoreError(f"{self.path} is empty or in an older format. Run `llmfun rag sync --db` on it.")
        return connection

    def _migrate(self, connection: apsw.Connection) -> None:
        version = self._version(connection)
        if version == 0:
            connection.execute("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL").fetchall()
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            with connection:
                connection.execute(script)
                connection.pragma("application_id", APPLICATION_ID)
                connection.pragma("user_version", number)

    def _version(self, connection: apsw.Connection) -> int:
        sql = "SELECT *, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version, pragma_application_id"
        version, application, tables = map(int, rows(connection, sql)[0])
        if (tables or version) and application != APPLICATION_ID:
            raise StoreError(
                f"{self.path} was made by another program, so it was left alone. "
                "Name another database, and index the sources into that."
            )
        if version > len(MIGRATIONS):
            raise StoreError(f"{self.path} is from a newer llmfun, so it was left alone. Upgrade llmfun.")
        return version

    def _set_aside(self, error: Exception) -> None:
        self.close()
        if self._access == "read-only" or (self._access == "named" and not _is_ours(self.path)):
            raise StoreError(
                f"{self.path} is damaged or is not a database ({error}), and was left alone. "
                "Name another file, or remove this one and index its sources again."
            ) from error
        with self._alone():
            if _inode(self.path) == self._inode:
                target = set_aside(self.path, error)
                for suffix in _SIDE_FILES:
                    if os.path.exists(f"{self.path}{suffix}"):
                        os.rename(f"{self.path}{suffix}", f"{target}{suffix}")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Locks out other processes for one-off work. The lock file is then removed, as the work is done."""
        lock = Path(f"{self.path}.lock")
        with locked(lock):
            yield
            lock.unlink(missing_ok=True)


def rows(connection: apsw.Connection, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    return connection.execute(sql, values).fetchall()


def column(connection: apsw.Connection, sql: str, *values: Any) -> list[Any]:
    return [row[0] for row in connection.execute(sql, values)]


def _connect(path: Path, parameter: str) -> apsw.Connection:
    flags = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI
    connection = apsw.Connection(f"{path.absolute().as_uri()}?{parameter}", flags=flags)
    connection.set_busy_timeout(_BUSY_MILLISECONDS)
    connection.pragma("trusted_schema", False)
    return connection


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(72)[68:] == APPLICATION_ID.to_bytes(4)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None
