import shutil

import pytest


@pytest.fixture
def with_store(tmp_path):
    """Gives a bench a sample's store, of which nothing may be set aside as corrupt."""

    def copy(bench, sample):
        bench.store = bench.invocation().project.store_dir
        shutil.copytree(sample / "store", bench.store, dirs_exist_ok=True)
        return bench

    yield copy
    assert list(tmp_path.rglob("*.corrupt")) == []
