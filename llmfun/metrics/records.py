"""Reads `monitor.jsonl`: our own lines, and those of upstream llmfun."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from llmfun import logs
from llmfun.errors import StoreError
from llmfun.metrics.monitor import VERSION, older_file

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True, slots=True)
class CallRecord:
    time: datetime | None  # In local time.
    agent: str
    tool: str
    arguments: str
    ok: bool
    result: str
    milliseconds: float


@dataclass(frozen=True, slots=True)
class BrokerRecord:
    kind: str
    schema_tokens: int
    saved_tokens: int


Record = CallRecord | BrokerRecord


class _Line(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    version: int = Field(0, le=VERSION)
    time: _Amount | None = None
    timestamp: _Amount | None = None  # Upstream's: milliseconds since the year 1, in local time.
    agent_name: str = ""
    tool_name: str | None = None
    arguments: Any = ""
    success: bool | None = None
    result: str = ""
    response_time_ms: _Amount = 0
    kind: str | None = None
    schema_tokens: int = 0
    saved_tokens: int = 0

    def record(self) -> Record:
        if self.kind is not None:
            return BrokerRecord(self.kind, self.schema_tokens, self.saved_tokens)
        if self.tool_name is None or self.success is None:
            raise ValueError("neither a call nor an event")
        text = self.arguments
        if not isinstance(text, str):
            text = json.dumps(text, ensure_ascii=False)
        return CallRecord(
            self._when(),
            self.agent_name,
            self.tool_name,
            text,
            self.success,
            self.result,
            self.response_time_ms,
        )

    def _when(self) -> datetime | None:
        if self.time is not None:
            return datetime.fromtimestamp(self.time)
        return None if self.timestamp is None else datetime.min + timedelta(milliseconds=self.timestamp)


class RecordReader:
    """Reads a file and the one rotated before it. Each `read` gives only what is new since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[int, int] = {}  # By inode, which a file keeps when it is rotated.

    def read(self) -> list[Record]:
        offsets: dict[int, int] = {}
        records: list[Record] = []
        for path in (older_file(self._path), self._path):
            try:
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    offset = offsets.get(status.st_ino) or self._offsets.get(status.st_ino, 0)
                    file.seek(offset if offset <= status.st_size else 0)
                    records += _parse(_whole_lines(file), path)
                    offsets[status.st_ino] = file.tell()
            except FileNotFoundError:
                continue
            except OSError as error:
                raise StoreError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
        self._offsets = offsets
        return records


def calls_in(records: Iterable[Record]) -> list[CallRecord]:
    return [record for record in records if isinstance(record, CallRecord)]


def _whole_lines(file: BinaryIO) -> Iterator[bytes]:
    """Yields the complete lines, and leaves a half-written last one for the next read."""
    for line in file:
        if not line.rstrip(b"\r \t").endswith((b"\n", b"}")):
            file.seek(-len(line), os.SEEK_CUR)
            return
        if line.strip():
            yield line


def _parse(lines: Iterable[bytes], path: Path) -> list[Record]:
    records, skipped = [], 0
    for line in lines:
        try:
            # Upstream cuts results by bytes, which can split a character.
            records.append(_Line.model_validate(json.loads(line.decode("utf-8-sig", "replace"))).record())
        except (ValueError, OverflowError, OSError, RecursionError):
            skipped += 1
    if skipped:
        logs.warning(f"{skipped} line(s) of {path} were skipped: they are damaged, or from a newer llmfun.")
    return records
