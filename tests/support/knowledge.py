"""A scripted embedding model behind a real HTTP endpoint, and RAG stores that use it."""

import re
import zlib
from pathlib import Path

from llmfun.chat import Entry, Message
from llmfun.config.schema import Config
from llmfun.project.root import Project
from llmfun.rag.files import Root
from llmfun.rag.knowledge import Knowledge
from llmfun.rag.records import Mode, Query
from llmfun.rag.sync import Sync
from tests.support.files import write_files
from tests.support.model_server import ModelServer, fail, overflow, whole

_SYNONYMS = {"automobile": "car", "puppy": "dog", "physician": "doctor"}


def word_vector(text, dimensions=256):
    """Counts words, taking a few synonyms as one, so that meaning finds what words do not."""
    vector = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(_SYNONYMS.get(word, word).encode()) % dimensions] += 1
    return vector


class Words:
    """The same model, with no server."""

    identity, max_tokens = "words", 100

    def count_tokens(self, text):
        return len(text.split())

    def embed(self, texts):
        return [word_vector(text) for text in texts]

    def close(self):
        pass


class EmbeddingServer(ModelServer):
    def __init__(self):
        super().__init__(self._reply)
        self.dimensions = 256
        self.broken = False
        self.most_words = 10_000

    @property
    def texts(self):
        return [text for request in self.requests for text in request["input"]]

    def settings(self, model="words"):
        return {"server": {"url": self.url, "maxRetries": 0}, "modelName": model}

    def _reply(self, body):
        if self.broken:
            return fail(500)
        if any(len(text.split()) > self.most_words for text in body["input"]):
            return overflow()
        vectors = [word_vector(text, self.dimensions) for text in body["input"]]
        return whole({"data": [{"index": index, "embedding": each} for index, each in enumerate(vectors)]})


def open_knowledge(folder: Path, embedder=None, emit=lambda event: None, **settings) -> Knowledge:
    """The project is `folder/project`. With no `embedder` settings there is text search only."""
    (folder / "project").mkdir(exist_ok=True)
    config = Config.model_validate(
        {"dataDir": folder / "data", "embedConfig": embedder or {"type": "none"}, **settings}
    )
    return Knowledge(config, Project(folder / "project", config.data_dir), emit)


def add_files(knowledge, files):
    write_files(knowledge.project.root, files)
    return Sync(knowledge).add([Root(knowledge.project.root)])


def found_in(knowledge, text, mode=Mode.TEXT, limit=5):
    hits = knowledge.search(Query.of(text, mode, limit)).hits
    return [hit.stored.source.name(knowledge.project.root) for hit in hits]


def names_in(knowledge):
    return [stored.source.name(knowledge.project.root) for _, stored in knowledge.sources()]


def turn(number, task, reply):
    return [
        Entry(number * 10, number, "task", Message("user", task), 1e9),
        Entry(number * 10 + 5, number, "reply", Message("assistant", reply), 1e9),
    ]
