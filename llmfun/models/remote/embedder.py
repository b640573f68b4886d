"""Embeddings from an OpenAI-compatible endpoint, in batches."""

import math
import re
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from llmfun import logs
from llmfun.cancellation import stop_if_cancelled
from llmfun.config.sections.models import ServerConfig
from llmfun.models.remote.address import embed_url, shown
from llmfun.models.remote.credentials import Credentials
from llmfun.models.remote.failures import Failure, from_response
from llmfun.models.remote.retries import Retries

if TYPE_CHECKING:
    import httpx

BATCH_SIZE = 64
_PATIENCE_SECONDS = 120  # Less than for a chat model, as a search can go on without vectors.
_NOTABLE_WAIT = 5
# The endpoint has no tokenizer, so overestimate: each short piece of a word, and each symbol, is a token.
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[A-Z]{1,2}|[0-9]{1,2}|\S")


class RemoteEmbedder:
    def __init__(self, server: ServerConfig, model_name: str, max_tokens: int) -> None:
        self._server = server
        self._model_name = model_name
        self.max_tokens = max_tokens
        self._credentials = Credentials(server)
        self._client: httpx.Client | None = None
        self._opening = threading.Lock()

    @property
    def identity(self) -> str:
        """Includes the address, since a local server serves its one model under any name."""
        return f"remote:{self._model_name}@{shown(embed_url(self._server))}"

    def count_tokens(self, text: str) -> int:
        return len(_TOKEN.findall(text))

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        inputs = [text if text.strip() else "." for text in texts]  # Servers refuse a blank input.
        batches = (inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE))
        return [vector for batch in batches for vector in self._embed_batch(batch)]

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _embed_batch(self, texts: Sequence[str]) -> list[list[float]]:
        retries = Retries(self._server, _PATIENCE_SECONDS)
        while True:
            try:
                return _vectors(self._post(texts), len(texts))
            except Failure as failure:
                if len(texts) > 1 and (failure.overflow or re.search("batch size|per request", failure.what)):
                    half = len(texts) // 2
                    return self._embed_batch(texts[:half]) + self._embed_batch(texts[half:])
                wait = retries.wait_after(failure)
                if wait >= _NOTABLE_WAIT:
                    text = f"{failure.describe(self._server)} Trying again in {wait:.1f} s."
                    logs.warning(text)
            _pause(wait)

    def _post(self, texts: Sequence[str]) -> Any:
        import httpx

        from llmfun.models.remote.encoding import encode
        from llmfun.models.remote.transport import log_exchange, network_failures, open_client, parse

        with self._opening:
            client = self._client = self._client or open_client(httpx.Client, self._server)
        body = {
            "model": self._model_name,
            "input": texts,
            "encoding_format": "float",
        } | self._server.json_fields
        content = encode({key: value for key, value in body.items() if value is not None})
        refusals = []
        for headers in self._credentials.attempts():
            with network_failures(self._server):
                response = client.post(embed_url(self._server), content=content, headers=headers)
            log_exchange(self._server, response)
            if response.is_success:
                return parse(response.content)
            refusals.append(from_response(response.status_code, response.headers, response.content))
            if not refusals[-1].refuses_key:
                raise refusals[-1]
        raise refusals[0]


def _pause(seconds: float) -> None:
    """Sleeps in short pieces, so that an interrupted turn does not wait for a rate limit."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        stop_if_cancelled()
        time.sleep(min(left, 0.1))


def _vectors(reply: Any, expected: int) -> list[list[float]]:
    advice = "Check that the model makes embeddings, one for each text."
    try:
        items = sorted(reply["data"], key=lambda item: item.get("index") or 0)
        vectors = [[float(number) for number in item["embedding"]] for item in items]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Failure(f"sent no embeddings: {reply}", advice, transient=False) from error
    if len(vectors) != expected:
        raise Failure(f"sent {len(vectors)} embeddings for {expected} texts", advice, transient=False)
    if not all(
        vector and len(vector) == len(vectors[0]) and math.isfinite(sum(vector)) for vector in vectors
    ):
        raise Failure("sent embeddings that are empty, uneven or not finite", advice, transient=False)
    return vectors
