"""Turns a model's name into a GGUF file on this machine, downloading and converting it the first time."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from llmfun.config.resources import user_cache_dir
from llmfun.errors import ModelError, UsageError
from llmfun.events import Emit, Notice, Progress
from llmfun.safefs import try_lock

_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<quantization>\w[\w.-]*))?", re.ASCII)
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_PREFERRED_QUANTIZATIONS = ("Q4_K_M", "Q5_K_M", "Q8_0", "Q4_0", "F16", "BF16")
_SOURCE_FILE = re.compile(
    r"(config|tokenizer|tokenizer_config|sentence_bert_config|1_Pooling/config)\.json"
    r"|chat_template\.jinja|model(-\d+-of-\d+)?\.safetensors"
)
_LISTING_SECONDS = 20


@dataclass(frozen=True)
class _Listing:
    repository: str
    revision: str | None
    sizes: Mapping[str, int]


def fetch_first(names: Sequence[str], emit: Emit) -> tuple[str, Path]:
    """Tries `names` in order, and returns the name and file of the first that can be fetched."""
    for name, following in pairwise(names):
        try:
            return name, fetch_gguf(name, emit)
        except ModelError as error:
            emit(Notice(f"{str(error).splitlines()[0]} Falling back to {following}.", "warning"))
    return names[-1], fetch_gguf(names[-1], emit)


def fetch_gguf(name: str, emit: Emit) -> Path:
    """Returns the file for a `.gguf` path or a Hugging Face `OWNER/NAME[:QUANTIZATION]`. It blocks."""
    if name.lower().endswith(".gguf"):
        return _existing_file(name)
    match, entry = _hub_name(name), _cache_entry(name)
    if not entry.exists():
        with _explained(name), _sole_fetcher(entry, name, emit):
            if not entry.exists():
                _fill(entry, _list(match["repository"]), match["quantization"], emit)
    # llama.cpp finds the other parts of a split model by the first part's real name.
    return entry.readlink() if entry.is_symlink() else entry


def is_on_disk(name: str) -> bool:
    """Returns False if `fetch_gguf` would download the model. Raises `UsageError` if it would refuse it."""
    if name.lower().endswith(".gguf"):
        return bool(_existing_file(name))
    return _cache_entry(_hub_name(name)[0]).exists()


def _hub_name(name: str) -> re.Match[str]:
    if not (match := _NAME.fullmatch(name)):
        raise UsageError(
            f"{name!r} is not a model that llmfun can run by itself. Give a path that ends in .gguf or a "
            "Hugging Face name such as HuggingFaceTB/SmolLM2-1.7B-Instruct, or name a server with --base-url."
        )
    return match


def _cache_entry(name: str) -> Path:
    return user_cache_dir() / "models" / f"{name.replace('/', '--').replace(':', '@')}.gguf"


def choose_gguf(files: Sequence[str], quantization: str | None, repository: str) -> list[str]:
    """Returns all parts of the model in `files` with the given quantization, or else a preferred one."""
    models = sorted({_PART.sub("", file) for file in files}, key=lambda model: (len(model), model))
    for wanted in [quantization] if quantization else _PREFERRED_QUANTIZATIONS:
        pattern = re.compile(rf"(^|[-._/]){re.escape(wanted)}\.gguf$", re.IGNORECASE)
        if chosen := next(filter(pattern.search, models), None):
            return sorted(file for file in files if _PART.sub("", file) == chosen)
    if len(models) == 1 and not quantization:
        return sorted(files)
    raise UsageError(
        f"{repository} has no {quantization or 'usual'} quantization. It has {', '.join(models)}. "
        f"Choose one by the end of its name, as {repository}:QUANTIZATION."
    )


def _existing_file(name: str) -> Path:
    path = Path(os.path.expanduser(name)).absolute()
    if not path.is_file():
        raise UsageError(f"The model file {path} does not exist. Correct the path, or name another model.")
    return path


@contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    # Which HTTP library raises the transport's errors depends on the version of huggingface_hub.
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    try:
        yield
    except HFValidationError as error:
        raise UsageError(f"{name} is not a valid Hugging Face name: {error}") from error
    except HfHubHTTPError as error:
        raise ModelError(
            f"{name} could not be fetched: Hugging Face answered {error.response.status_code}.\n"
            "Check the name. A private or gated model needs HF_TOKEN."
        ) from error
    except (OSError, RuntimeError, httpx.HTTPError) as error:  # Xet transfers fail with RuntimeError.
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise ModelError(
            f"{name} could not be fetched: {reason}.\n"
            "Check the network and the free disk space, or give the path of a .gguf file."
        ) from error


@contextmanager
def _sole_fetcher(entry: Path, name: str, emit: Emit) -> Iterator[None]:
    """Holds the lock for fetching `entry`. It polls, as a thread that blocks could not be interrupted."""
    lock = entry.with_suffix(".lock")
    task = f"Waiting for another llmfun to fetch {name}"
    with ExitStack() as stack:
        if not try_lock(stack, lock):
            while not try_lock(stack, lock):
                emit(Progress(task))
                time.sleep(0.5)
            emit(Progress(task, finished=True))
        yield


def _list(repository: str) -> _Listing:
    from huggingface_hub import HfApi, RepoFile

    api = HfApi()
    revision = api.model_info(repository, timeout=_LISTING_SECONDS).sha
    tree = api.list_repo_tree(repository, recursive=True, revision=revision)
    return _Listing(
        repository, revision, {file.path: file.size for file in tree if isinstance(file, RepoFile)}
    )


def _fill(entry: Path, listing: _Listing, quantization: str | None, emit: Emit) -> None:
    """Atomically creates `entry`: a link to a downloaded GGUF file, or a file converted from safetensors."""
    partial = entry.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    ggufs = [file for file in listing.sizes if file.endswith(".gguf") and "mmproj" not in file]
    try:
        if ggufs:
            parts = choose_gguf(ggufs, quantization, listing.repository)
            _announce(listing, parts, parts[0], emit)
            paths = [_download(listing, part, emit) for part in parts]
            partial.symlink_to(paths[0])
        else:
            _download_and_convert(listing, quantization, partial, emit)
        os.replace(partial, entry)
    finally:
        partial.unlink(missing_ok=True)


def _download_and_convert(listing: _Listing, quantization: str | None, target: Path, emit: Emit) -> None:
    from llmfun.models.embedded.convert import Converter

    files = [file for file in listing.sizes if _SOURCE_FILE.fullmatch(file)]
    weights = [file for file in files if file.endswith(".safetensors")]
    if not weights or not {"config.json", "tokenizer.json"} <= set(files):
        raise UsageError(
            f"{listing.repository} has neither GGUF files nor safetensors with a config.json and a "
            "tokenizer.json. Name a repository that holds the model as GGUF."
        )
    _announce(listing, files, "safetensors, to be converted to GGUF", emit)
    # The small files come first: they say whether the large ones can be converted at all.
    settings = {file: _download(listing, file, emit) for file in files if file not in weights}
    converter = Converter(listing.repository, settings, quantization)
    converter.write([_download(listing, file, emit) for file in weights], target, emit)


def _announce(listing: _Listing, files: Sequence[str], what: str, emit: Emit) -> None:
    megabytes = sum(listing.sizes[file] for file in files) / 1e6
    emit(Notice(f"Fetching {listing.repository} from Hugging Face, once: {megabytes:,.0f} MB ({what})."))


def _download(listing: _Listing, file: str, emit: Emit) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    task, size = f"Downloading {listing.repository}", listing.sizes[file]

    class Bar(tqdm):  # type: ignore[misc]
        furthest = 0  # A Xet transfer makes two bars: one for bytes received, one for bytes written.

        def __init__(self, *_arguments: Any, initial: int = 0, **_options: Any) -> None:
            super().__init__(initial=initial, disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            Bar.furthest = max(Bar.furthest, min(int(self.n), size))
            emit(Progress(task, file, Bar.furthest, size))

    path = hf_hub_download(listing.repository, file, revision=listing.revision, tqdm_class=Bar)
    if file.endswith((".gguf", ".safetensors")):
        emit(Progress(task, file, size, size, finished=True))
    return Path(path).absolute()
