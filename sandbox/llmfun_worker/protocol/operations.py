"""The request and reply of every operation. The host opens one channel for each request."""

import json
import re
from collections.abc import Callable, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeVar,
    dataclass_transform,
)

if TYPE_CHECKING:
    _Namespace = object  # The real base would let mypy accept any field.
else:
    from types import SimpleNamespace as _Namespace


class Refusal(Exception):
    """The operation cannot be done. The message reaches the model, so it says how to recover."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Payload(_Namespace):
    """Base of requests and replies. Only mypy sees a dataclass: real ones add about 1 ms each at startup."""


class WorkerReply(_Payload):
    """Base of replies, which the host validates by their annotations. `Annotated` dicts add constraints."""


ReplyT = TypeVar("ReplyT", bound=WorkerReply)
CallT = TypeVar("CallT")
StrictBool = Annotated[bool, {"strict": True}]
# What a scan follows. "last" is the end of a turn. Only a "quick" one may rely on change notifications.
Occasion = Literal["quick", "step", "setup", "last"]
Ending = Literal["exited", "timeout", "out_of_memory", "disk_limit"]
HANDLERS: dict[str, Callable[[dict[str, Any], Any], WorkerReply]] = {}  # Filled only in the worker.
to_json = json.JSONEncoder(default=vars).encode


class WorkerRequest(_Payload, Generic[ReplyT]):
    """A subclass defines an operation and gives it its name: `ReadFileRequest` is `read_file`."""

    operation: ClassVar[str]
    __orig_bases__: ClassVar[tuple[Any, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.operation = "_".join(re.findall("[A-Z][^A-Z]*", cls.__name__)[:-1]).lower()

    @property
    def reply_type(self) -> type[ReplyT]:
        return self.__orig_bases__[0].__args__[0]  # type: ignore[no-any-return]

    @classmethod
    def handler(cls, function: Callable[[Self, CallT], ReplyT]) -> Callable[[Self, CallT], ReplyT]:
        """Registers the worker's function for this operation. It runs on a thread of its own."""
        HANDLERS[cls.operation] = lambda arguments, call: function(cls(**arguments), call)
        return function


class Done(WorkerReply):
    """The reply of an operation that has nothing to report."""


class Greeting(WorkerReply):
    writable: bool  # The worker's user can write to the workarea and to HOME.
    marked: bool  # The settings' marker file is in the workarea.


# Files and edits. A `budget` is the number of bytes that the reply's text may take.


class TextReply(WorkerReply):
    text: str
    diff: str = ""
    written: str = ""  # The path that was written, with links resolved.
    also_written: tuple[str, ...] = ()  # The further paths of an edit to several files.


class FileRequest(WorkerRequest[TextReply]):
    path: str
    cells: bool = True  # A notebook is read and edited as its cells, not as JSON.


class ReadFileRequest(FileRequest):
    start: int  # Counts from the end if negative.
    count: int
    numbered: bool
    budget: int
    outline: bool = False  # If the file does not fit, give its start and the definitions in the rest.


class WriteFileRequest(FileRequest):
    content: str


class RemoveFileRequest(FileRequest):
    recursive: bool


class ListDirectoryRequest(FileRequest):
    recursive: bool
    most: int
    budget: int
    glob: str = ""  # Lists only the files that fit it, at any depth.


class GrepFilesRequest(FileRequest):
    """The reply's text is empty if the worker needs `tracked`, since it has no index of the workarea."""

    pattern: str
    glob: str | None
    ignore_case: bool
    recursive: bool
    most: int
    budget: int
    before: int = 0  # Lines to show around each match.
    after: int = 0
    block: bool = False  # Also show the indented block below each match.
    compact: bool = False  # A long result gives each path only once.
    tracked: Sequence[str] | None = None  # The paths in the diff's scope.


class CountLinesInFileRequest(FileRequest): ...


class Md5HashFileRequest(FileRequest): ...


class EditRequest(FileRequest):
    dry_run: bool


class SearchAndReplaceRequest(EditRequest):
    search: str
    replace: str
    replace_all: bool
    more: Sequence[tuple[str, str, str, bool]] = ()  # Further edits: path, search, replace, replace_all.


class ApplyDiffRequest(EditRequest):
    diff: str
    fuzzy: bool


class ApplyPatchRequest(WorkerRequest[TextReply]):
    patch: str  # In Codex's format.
    folder: str  # Where its relative paths start.


class EditLinesRequest(EditRequest):
    """Edits whole lines, counted from 1. As in upstream llmfun, -1 or 0 means "not given"."""

    content: str
    mode: Literal["replace", "remove", "insert_before", "insert_after", "append"]
    start_line: int | None
    line_count: int | None
    verify_content: str
    marker: str
    search_content: str
    match_index: int | None
    replace_all: bool
    scope_start: int | None
    scope_end: int | None


class ReadBytesRequest(WorkerRequest[Done]):
    path: str  # Its contents come on the channel.
    limit: int


class PathReply(WorkerReply):
    error: Annotated[str, {"max_length": 32}] = ""  # A name such as ENOENT, as numbers differ by system.


class _PathRequest(WorkerRequest[PathReply]):
    path: str  # Any in the container. A file's contents travel on the channel.


class DownloadRequest(_PathRequest):
    limit: int


class UploadRequest(_PathRequest): ...


class CheckFolderRequest(_PathRequest): ...


class Base64EncodeRequest(WorkerRequest[TextReply]):
    data: str


class Base64DecodeRequest(WorkerRequest[TextReply]):
    data: str


class Md5HashRequest(WorkerRequest[TextReply]):
    data: str


class CurrentDateTimeRequest(WorkerRequest[TextReply]):
    utc_offset: int


# Commands, terminals and background jobs.


class SetVariablesRequest(WorkerRequest[Done]):
    variables: dict[str, str]  # For every later command, job and terminal.
    programs: tuple[str, ...] = ()  # Folders to put first in PATH.
    last_programs: tuple[str, ...] = ()  # And those to put last.


SURVIVORS = (  # One of a command's notes.
    "Processes that the command started are still running, and their further output is discarded. "
    "Use a background job for one that you need to watch or stop."
)


class CommandReply(WorkerReply):
    exit_code: int
    stdout: str
    stderr: str
    seconds: float
    ending: Ending
    notes: tuple[str, ...]


class RunCommandRequest(WorkerRequest[CommandReply]):
    argv: Sequence[str]
    variables: dict[str, str]
    timeout: float | None
    max_output: int
    live: bool  # Output also comes on the channel, as it is written.
    sampled: bool
    prefers_bash: bool = False  # Use bash, if it is there, for the `sh -c` that `argv` starts with.
    has_input: bool = False  # Standard input comes on the channel.


class TerminalReply(WorkerReply):
    exit_code: int


class RunTerminalRequest(WorkerRequest[TerminalReply]):
    argv: Sequence[str]
    variables: dict[str, str]
    size: Sequence[int]  # Rows and columns.


class RunStdioRequest(WorkerRequest[TerminalReply]):
    """Runs a program with no deadline. The channel carries its input, and both of its output streams."""

    argv: Sequence[str]
    variables: dict[str, str]


class JobStatus(WorkerReply):
    id: str
    command: str
    exit_code: int | None  # None while it runs.


class JobOutput(JobStatus):
    output: str  # What is new since the last read.
    dropped_bytes: int  # Unread output before that, which did not fit.
    notes: tuple[str, ...]


class JobList(WorkerReply):
    jobs: tuple[JobStatus, ...]


class StartJobRequest(WorkerRequest[JobStatus]):
    argv: Sequence[str]
    command: str  # The text shown in job lists.
    prefers_bash: bool = False


class ReadJobRequest(WorkerRequest[JobOutput]):
    id: str
    max_output: int
    wait: float  # Seconds to wait for the job's end, or for `until`.
    until: str | None = ""  # Text in its unread output. With None, only an answer to input ends the wait.


class WriteJobRequest(WorkerRequest[JobStatus]):
    id: str
    text: str
    end: bool  # Close the job's input after the text.


class StopJobRequest(WorkerRequest[JobOutput]):
    id: str
    max_output: int


class ListJobsRequest(WorkerRequest[JobList]): ...


# The network tunnel.


class PortReply(WorkerReply):
    port: Annotated[int, {"gt": 0, "lt": 65536}]


class ConnectionReply(WorkerReply):
    connection: int


class CertificatesReply(WorkerReply):
    path: Annotated[str, {"pattern": r"^/tmp/[\w.-]+$"}]


class ProxyListenRequest(WorkerRequest[PortReply]):
    port: int  # 0 is any free one.


class ProxyAcceptRequest(WorkerRequest[ConnectionReply]):
    port: int


class ProxyConnectRequest(WorkerRequest[ConnectionReply]):
    port: int  # On the container's loopback, IPv4 or IPv6.
    address: str = ""  # One address of that loopback. By default, 127.0.0.1 and then ::1.


class ProxyReadRequest(WorkerRequest[Done]):
    connection: int


class ProxyWriteRequest(WorkerRequest[Done]):
    connection: int


class TrustCertificatesRequest(WorkerRequest[CertificatesReply]):
    """Stores the certificates that the host sends on the channel."""


# The relay from a workarea's loopback to a service's. The host copies one channel's bytes to the other.


class _PortsRequest(WorkerRequest[Done]):
    ports: Sequence[int]


class RelayListenRequest(_PortsRequest):
    """Listens on the workarea's loopback. Connections wait there until a `RelayAcceptRequest` runs."""


class RelayAcceptRequest(_PortsRequest):
    published: Sequence[int] = ()  # More ports, whose connections go to the first of `ports`.


class RelayCloseRequest(_PortsRequest): ...


class RelayAwaitRequest(_PortsRequest):
    """Waits until a service accepts connections on all of its ports."""


class RelayConnectRequest(_PortsRequest): ...


# The whole workarea. Files travel on the channel, as records.


class TreeStatus(WorkerReply):
    token: str  # The token of the last finished write, or empty.
    empty: StrictBool


class AdoptionReply(WorkerReply):
    adopted: StrictBool  # False if this worker has not been told what the workarea holds.


class ScanReply(AdoptionReply):
    git_stamp: Annotated[str, {"max_length": 64}]  # It changes when HEAD moves. It is empty with no `.git`.


class ExportReply(WorkerReply):
    is_folder: StrictBool


class GitStatus(WorkerReply):
    has_git: StrictBool
    stamps: dict[str, str]  # By folder, as in its last `GitUpdateRequest`. Empty if there was none.
    objects: dict[str, str]


class TreeStatusRequest(WorkerRequest[TreeStatus]): ...


class TreeAdoptRequest(WorkerRequest[Done]):
    """Tells the worker which files the host believes are there. The next scan checks all of them."""


class TreeWriteRequest(WorkerRequest[AdoptionReply]):
    token: str


class TreePlaceRequest(WorkerRequest[Done]):
    """Writes files that belong to no snapshot."""


class Seal(WorkerReply):
    digest: Annotated[str, {"max_length": 64}]


class TreeSealRequest(WorkerRequest[Seal]):
    """Hashes the status of all that the workarea holds, which shows whether a pristine copy is intact."""


class TreeInheritRequest(WorkerRequest[AdoptionReply]):
    """As `TreeAdoptRequest`, but a file counts as checked if its status is that at the last seal."""


class TreeScanRequest(WorkerRequest[ScanReply]):
    rejudge: bool  # Whether to ask the host again about the paths that it ignored.
    occasion: Occasion
    tool_folders: tuple[str, ...]  # Ignored folders of these names are not listed.
    max_file_bytes: int
    max_bytes: int


class TreeExportRequest(WorkerRequest[ExportReply]):
    path: str


class GitStatusRequest(WorkerRequest[GitStatus]):
    folders: Sequence[str]


class GitUpdateRequest(WorkerRequest[Done]):
    """Makes a folder's `.git`, or brings it up to date. The input is these files, as records:

    - `store/...` and `files/...` go into `.git`. The second kind is removed when it is no longer sent.
    - `entries` is the index, with a NUL after each "mode id flags state time size path", or for a baseline
      after each path. `unapplied` lists the paths that the agent has changed in the same way.
    - `originals/...` are the project's own versions of those, and `attributes` the user's global file.
    - `committed` lists the paths in those of the agent's commits that still await the user.
    """

    folder: str
    nested: Sequence[str]  # The checkouts inside this one.
    stamp: str
    objects: str  # Names the objects that the repository has afterwards.
    scope: str  # If it changes, what was sent before may be secret now, so the repository is made anew.
    hash_name: str
    is_baseline: bool  # One commit of the files stands in for `head`.
    baseline_tag: str  # That commit's tag, or empty.
    branch: str | None
    head: str | None
    refs: dict[str, str]  # Each value is an id, or "ref: " and a name.
    settings: dict[str, str]
    filters: Sequence[str]


# The agent's commits.


class GitCommits(WorkerReply):
    repository: Annotated[str, {"max_length": 64}]  # It changes when the `.git` is rebuilt.
    keys: tuple[str, ...]  # Of all the agent's commits, oldest first.
    problem: str  # Why they could not be sent, or empty.


class GitRewindRequest(WorkerRequest[Done]):
    """Moves HEAD back past the newest commits, as long as they are `unwanted`. The files stay as they are."""

    unwanted: Sequence[str]  # Keys.
    max_commits: int


class GitCommitsRequest(WorkerRequest[GitCommits]):
    """Lists the agent's commits. Those whose keys are not `known` come on the channel, as records."""

    known: Sequence[str]
    max_commits: int
    max_file_bytes: int
    max_bytes: int


# Setup and its cache. A tar archive travels on the channel.


class SetupState(WorkerReply):
    done: str  # The value from the last `SetupMarkRequest`, or empty.
    fresh: bool  # Nothing was installed yet, so all that setup installs can be cached.


class SetupStateRequest(WorkerRequest[SetupState]):
    name: str = "setup"  # Which of the markers in HOME.


class SetupMarkRequest(WorkerRequest[Done]):
    done: str
    name: str = "setup"


class CacheBeginRequest(WorkerRequest[Done]):
    """Notes which files exist, so that the next `cache_pack` leaves them out."""


class PackReply(WorkerReply):
    added: StrictBool  # The archive holds more than the request's `whole`.


class CachePackRequest(WorkerRequest[PackReply]):
    whole: Sequence[str] = ()  # Paths to pack with all that they hold, such as `home/tools`.
    added: bool = True  # Also pack whatever is new since `cache_begin`.


class CacheUnpackRequest(WorkerRequest[Done]):
    replacing: Sequence[str] = ()  # In these folders, the archive's entries take the place of those there.
    overwrite: bool = False  # Elsewhere too, its files take the place of files.
