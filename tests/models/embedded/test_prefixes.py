import os

import pytest
from structlog.testing import capture_logs

from llmfun.models.embedded.prefixes import Evaluated, PrefixStore


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prefixes"


def test_the_longest_shared_prefix_of_the_same_model_is_found(folder):
    store = PrefixStore(folder, "model", 10_000)
    store.keep(Evaluated((1, 2, 9), b"short"))
    store.keep(Evaluated((1, 2, 3, 9), b"long"))
    assert store.best([1, 2, 3, 4], 3) == Evaluated((1, 2, 3, 9), b"long")
    assert store.best([1, 2, 3, 4], 4) is None
    assert PrefixStore(folder, "other", 10_000).best([1, 2, 3, 4], 1) is None


def test_the_least_recently_used_prefix_makes_room(folder):
    store = PrefixStore(folder, "model", 2500)
    for token in (1, 2):
        store.keep(Evaluated((token,), bytes(1000)))
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    assert store.best([1], 1)
    store.keep(Evaluated((3,), bytes(1000)))
    store.keep(Evaluated((4,), bytes(3000)))
    assert [token for token in (1, 2, 3, 4) if store.best([token], 1)] == [1, 3]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1] + b"!", lambda data: data[:-2], lambda data: data[:3]]
)
def test_a_damaged_prefix_is_never_used(folder, damage):
    store = PrefixStore(folder, "model", 10_000)
    store.keep(Evaluated((1, 2), b"state"))
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert store.best([1, 2], 1) is None


def test_a_cache_that_cannot_be_written_is_only_a_warning(folder):
    folder.touch()
    with capture_logs() as logs:
        PrefixStore(folder, "model", 10_000).keep(Evaluated((1,), b"state"))
    assert [log["log_level"] for log in logs] == ["warning"]
