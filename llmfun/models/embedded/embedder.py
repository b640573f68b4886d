"""The `Embedder` that runs on llama.cpp. Its model is fetched and loaded on first use."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from llmfun.errors import ModelError, UsageError
from llmfun.events import Emit
from llmfun.models.embedded import extra
from llmfun.models.embedded.hub import fetch_gguf

if TYPE_CHECKING:
    from llmfun.models.embedded.encoder import Encoder

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class LlamaEmbedder:
    """Makes unit vectors with the model `name`, a GGUF path or a Hugging Face name. It is thread-safe."""

    def __init__(self, name: str | None, emit: Emit, gpu_layers: int = 0, threads: int = 0) -> None:
        self._name = name or DEFAULT_EMBEDDER
        self._emit, self._gpu_layers, self._threads = emit, gpu_layers, threads
        self._lock = threading.Lock()
        self._encoder: Encoder | None = None

    @property
    def identity(self) -> str:
        path = Path(os.path.expanduser(self._name))
        if path.suffix.lower() == ".gguf" and path.is_file():
            status = path.stat()
            return f"llama.cpp:{path.name}:{status.st_size}:{int(status.st_mtime)}"
        return f"llama.cpp:{self._name}"

    @property
    def max_tokens(self) -> int:
        with self._lock:
            return self._loaded().max_tokens

    def count_tokens(self, text: str) -> int:
        """Counts the text's tokens, including the start and end tokens, as `max_tokens` does."""
        with self._lock:
            return self._loaded().count_tokens(text)

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        with self._lock:
            vectors: list[list[float]] = self._loaded().embed(texts).tolist() if texts else []
        return vectors

    def close(self) -> None:
        with self._lock:
            if self._encoder:
                self._encoder.close()
                self._encoder = None

    def _loaded(self) -> "Encoder":
        if self._encoder is None:
            if not extra.is_installed():
                raise ModelError(
                    f"The embedder needs the `local` extra. Install it: {extra.install_command()}"
                )
            from llmfun.models.embedded.encoder import Encoder

            try:
                path = fetch_gguf(self._name, self._emit)
            except UsageError as error:
                raise ModelError(str(error)) from error
            self._encoder = Encoder(path, self._gpu_layers, self._threads)
        return self._encoder
