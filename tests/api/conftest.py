import pytest


@pytest.fixture(autouse=True)
def the_benchs_settings(bench, monkeypatch):
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))
