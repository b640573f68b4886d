"""Embeddings from an OpenAI-compatible endpoint, in batches."""

import math
import re
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from llmfun.config.sections.models import ServerConfig
from llmfun.models.remote.address import embed_url, shown
from llmfun.models.remote.failures import Failure, from_response

if TYPE_CHECKING:
    import httpx

BATCH_SIZE = 64
# The endpoint has no tokenizer, so overestimate: each short piece of a word, and each symbol, is a token.
_TOKEN = re.compile(r"[A-Z]?[a-z]{1,4}|[A-Z]{1,2}|[0-9]{1,2}|\S")


class RemoteEmbedder:
    def __init__(self, server: ServerConfig, model_name: str, max_tokens: int) -> None:
        self._server = server
        self._model_name = model_name
        self.max_tokens = max_tokens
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
        retries = 0
        while True:
            try:
                return _vectors(self._post(texts), len(texts))
            except Failure as failure:
                if len(texts) > 1 and (failure.overflow or re.search("batch size|per request", failure.what)):
                    half = len(texts) // 2
                    return self._embed_batch(texts[:half]) + self._embed_batch(texts[half:])
                wait = failure.wait(self._server, retries)
                if wait is None:
                    raise failure.to_error(self._server, retries) from None
            retries += 1
            time.sleep(wait)

    def _post(self, texts: Sequence[str]) -> Any:
        import httpx

        from llmfun.models.remote.transport import encode, log_exchange, network_failures, open_client, parse

        with self._opening:
            client = self._client = self._client or open_client(httpx.Client, self._server)
        body = {
            "model": self._model_name,
            "input": texts,
            "encoding_format": "float",
        } | self._server.json_fields
        with network_failures(self._server):
            content = encode({key: value for key, value in body.items() if value is not None})
            response = client.post(embed_url(self._server), content=content)
        log_exchange(self._server, response)
        if not response.is_success:
            raise from_response(response.status_code, response.headers, response.content)
        return parse(response.content)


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
