"""Adds loose objects and one new branch to a project's `.git`, which is untrusted.

Every folder is opened relative to the one above it and never through a link, and every file is new.
"""

import os
import secrets
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.refs import MAX_BYTES, is_ref_name
from llmfun.project.paths import parents, shown
from llmfun.safefs import read_regular

_HEADS = "refs/heads"
_MAX_NAME_BYTES = 200
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class BranchTaken(Exception):
    """A ref has the name, or a name that cannot exist beside it."""


def check_branch_name(name: str) -> None:
    """Raises `UsageError` unless git would take the name for a new branch, and it is safe to print."""
    if (
        not (name.isprintable() and is_ref_name(f"{_HEADS}/{name}"))
        or name in ("HEAD", "@")
        or name[0] == "-"
    ):
        raise UsageError(
            f'"{shown(name[:80])}" is not a valid branch name. Use letters, digits, - and _, with / between '
            "the parts, as in fix/parser."
        )
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        raise UsageError(f"The branch name is over {_MAX_NAME_BYTES} bytes. Choose a shorter one.")


class RepositoryWriter:
    """Its methods raise `UnsafeFile` at a link or a special file, and `OSError` if the disk refuses."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._top = checkout, checkout.common_dir

    def check_layout(self) -> None:
        """Checks the files that say what HEAD is and how the repository is stored."""
        for folder in {self._checkout.git_dir, self._top}:
            for name in ("HEAD", "config", "config.worktree", "commondir", "packed-refs"):
                with suppress(FileNotFoundError):
                    if not stat.S_ISREG(os.lstat(folder / name).st_mode):
                        raise _unsafe(name)
        with suppress(FileNotFoundError):
            named = os.fsdecode(read_regular(self._checkout.git_dir / "commondir")).strip()
            if os.path.normpath(self._checkout.git_dir / named) != str(self._top):
                raise UnsafeFile("commondir in its .git names another repository")
        for name in ("objects", "refs"):
            with self._folder(name):
                pass

    def head(self) -> str | None:
        """Returns the commit that is checked out, or None if its branch has none yet."""
        branch, refs = self._checkout.branch(), self._checkout.refs()
        is_born = not branch or self._is_loose(branch) or branch in self._packed()
        head = refs.resolve("HEAD")
        if refs.is_reftable or (is_born and len(head or "") != 40):
            raise UnsafeFile("its HEAD does not lead to a commit")
        return head

    def check_free(self, branch: str) -> None:
        """Raises `BranchTaken` if the branch exists, or would have to be both a file and a folder."""
        levels = (branch, *parents(branch))
        # Loose refs are looked at first, as `git pack-refs` moves them to the packed file.
        loose = [*filter(self._is_loose, reversed(levels)), *self._loose_below(branch)]
        # The branch that HEAD names may have no commit yet. Making it would move HEAD.
        for other in (*loose, *self._packed(), *self._checked_out()):
            if other == branch:
                raise BranchTaken(f"the branch {branch} exists already")
            if other in levels or other.startswith(f"{branch}/"):
                raise BranchTaken(f"git cannot have a branch {branch} beside the branch {shown(other)}")

    def add_object(self, name: str, raw: bytes) -> None:
        """Stores an object, given with its header. A file that is there already is replaced."""
        with self._folder(f"objects/{name[:2]}", make=True) as folder:
            _place(folder, f"tmp_obj_{secrets.token_hex(6)}", name[2:], zlib.compress(raw, 1), 0o444)

    def create_branch(self, branch: str, commit: str, log_line: bytes | None) -> None:
        """Makes the ref under git's own lock. Until its last rename, the repository has no such branch."""
        folder, _, name = f"{_HEADS}/{branch}".rpartition("/")
        with ExitStack() as stack:
            logs = stack.enter_context(self._folder(f"logs/{folder}", make=True)) if log_line else None
            refs = stack.enter_context(self._folder(folder, make=True))
            for descriptor in filter(None, (refs, logs)):
                _remove_if_hollow(descriptor, name)
            try:
                with _staged(refs, f"{name}.lock", f"{commit}\n".encode(), 0o666):
                    self.check_free(branch)
                    if logs and log_line:
                        _place(logs, f".{secrets.token_hex(6)}.lock", name, log_line, 0o666)
                    os.rename(f"{name}.lock", name, src_dir_fd=refs, dst_dir_fd=refs)
            except FileExistsError as error:
                raise BranchTaken(
                    f"{self._top}/{folder}/{name}.lock exists, so another program is making that branch, "
                    "or crashed while it did. If none is running, remove the file"
                ) from error
            os.fsync(refs)

    def _is_loose(self, branch: str) -> bool:
        """Returns True if the branch has a file of its own. That file must be a regular one."""
        folder, _, name = f"{_HEADS}/{branch}".rpartition("/")
        try:
            with self._folder(folder) as descriptor:
                mode = os.lstat(name, dir_fd=descriptor).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return False
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise _unsafe(f"{folder}/{name}")
        return stat.S_ISREG(mode)

    def _loose_below(self, branch: str) -> list[str]:
        try:
            with self._folder(f"{_HEADS}/{branch}") as folder:
                return [os.path.normpath(f"{branch}/{path}") for path in _files_below(folder, ".")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _packed(self) -> Sequence[str]:
        try:
            data = read_regular(self._top / "packed-refs", MAX_BYTES)
        except FileNotFoundError:
            return []
        names = (line.partition(f" {_HEADS}/".encode())[2] for line in data.splitlines())
        return [os.fsdecode(name) for name in names if name]

    def _checked_out(self) -> Iterator[str]:
        for git_dir in (self._top, *self._top.glob("worktrees/*")):
            if git_dir.resolve() == git_dir:
                yield from filter(None, [Checkout(self._checkout.root, git_dir, self._top).branch()])

    @contextmanager
    def _folder(self, path: str, *, make: bool = False) -> Iterator[int]:
        with ExitStack() as stack:
            folder = os.open(self._top, _FOLDER)
            stack.callback(os.close, folder)
            walked = ""
            for name in path.split("/"):
                walked, above, made = os.path.join(walked, name), folder, False
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=above)
                        made = True
                if stat.S_ISLNK(os.lstat(name, dir_fd=above).st_mode):
                    raise _unsafe(walked)
                folder = os.open(name, _FOLDER, dir_fd=above)
                stack.callback(os.close, folder)
                if made:
                    _inherit(folder, above, 0o2777)
                    os.fsync(above)
            yield folder


def _unsafe(name: str) -> UnsafeFile:
    return UnsafeFile(f"{shown(name)} in its .git is a link or a special file")


def _place(folder: int, temporary: str, name: str, data: bytes, mode: int) -> None:
    """Renames a new file into place, which replaces a link of either kind instead of writing through it."""
    with _staged(folder, temporary, data, mode):
        os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    os.fsync(folder)


@contextmanager
def _staged(folder: int, name: str, data: bytes, mode: int) -> Iterator[None]:
    """Writes a new file to the disk, and removes it if the block fails."""
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            _inherit(descriptor, folder, mode)
            os.fsync(descriptor)
        yield
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
        raise


def _inherit(descriptor: int, folder: int, mode: int) -> None:
    """Copies the folder's permissions, which keeps a shared repository usable, and as root its owner."""
    model = os.fstat(folder)
    with suppress(PermissionError):  # Some file systems have neither.
        if os.geteuid() == 0:
            os.fchown(descriptor, model.st_uid, model.st_gid)
        os.fchmod(descriptor, model.st_mode & mode)


def _files_below(folder: int, name: str) -> Iterator[str]:
    """Yields all but the real folders under `name`."""
    for top, folders, files, descriptor in os.fwalk(name, dir_fd=folder):
        links = [each for each in folders if stat.S_ISLNK(os.lstat(each, dir_fd=descriptor).st_mode)]
        yield from (f"{top}/{each}" for each in (*files, *links))


def _remove_if_hollow(folder: int, name: str) -> None:
    """Removes the empty folders that deleted branches such as `name/old` leave behind."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode) and not any(_files_below(folder, name)):
            for _, folders, _, descriptor in os.fwalk(name, topdown=False, dir_fd=folder):
                for each in folders:
                    os.rmdir(each, dir_fd=descriptor)
            os.rmdir(name, dir_fd=folder)
