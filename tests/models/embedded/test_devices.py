"""The choice between CPU and GPU. No test needs a GPU: one is added to llama.cpp's real list of devices."""

import shlex
from contextlib import closing
from importlib.metadata import version

import pytest

from llmfun.config.sections.models import EmbeddedConfig
from llmfun.errors import ModelError
from llmfun.models.embedded import extra
from llmfun.models.embedded.hub import fetch_gguf

pytestmark = pytest.mark.models


@pytest.fixture
def devices(monkeypatch, tmp_path):
    from llmfun.models.embedded import devices

    found = [device for device in devices.devices() if not device.is_gpu]
    assert found and all(device.name for device in found)
    monkeypatch.setattr(devices, "devices", lambda: found)
    monkeypatch.setenv("PATH", str(tmp_path))
    return devices


@pytest.fixture
def gpu(devices):
    devices.devices().append(devices.Device("Big Card", is_gpu=True))


@pytest.fixture
def loads(devices, monkeypatch):
    """Records the layers offloaded at each load. As on a full GPU, only a load with none succeeds."""
    import llama_cpp

    asked, load = [], llama_cpp.llama_model_load_from_file

    def on_cpu_only(path, options):
        asked.append(options.n_gpu_layers)
        return None if options.n_gpu_layers else load(path, options)

    monkeypatch.setattr(llama_cpp, "llama_model_load_from_file", on_cpu_only)
    return asked


def warnings_of_a_load(layers):
    from llmfun.models.embedded.generator import Generator

    path, events = fetch_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", lambda _: None), []
    with closing(Generator(path, EmbeddedConfig(context_size=256, gpu_layers=layers), events.append)):
        return " ".join(event.text for event in events)


@pytest.mark.parametrize("layers", [None, 0, -1, 8])
def test_without_a_gpu_the_cpu_runs_and_only_a_request_for_one_is_a_warning(devices, loads, layers):
    text, fine = devices.report(EmbeddedConfig(gpu_layers=layers, threads=3))
    assert (fine, "CPU (threads: 3)" in text) == (not layers, True)
    assert ("finds no GPU" in warnings_of_a_load(layers)) == bool(layers)
    assert loads == [0]


@pytest.mark.parametrize(("layers", "said"), [(None, ", for all"), (8, ", for up to 8"), (0, " is not used")])
def test_a_gpu_is_reported_with_its_use(devices, gpu, layers, said):
    text, fine = devices.report(EmbeddedConfig(gpu_layers=layers))
    assert fine and text.startswith(f"Big Card{said}")


def test_a_gpu_is_tried_by_default_and_a_full_one_leaves_the_work_to_the_cpu(gpu, loads):
    assert "did not load on the GPU" in warnings_of_a_load(None)
    assert loads == [-1, 0]


def test_layers_that_the_user_asked_for_and_that_do_not_fit_are_an_error(gpu, loads):
    with pytest.raises(ModelError, match=r"lower embedded\.gpuLayers"):
        warnings_of_a_load(8)
    assert loads == [8]


def test_a_gpu_that_fails_only_once_it_evaluates_names_the_setting(devices, monkeypatch):
    from llmfun.models.embedded.native import Context, Weights

    monkeypatch.setattr("llama_cpp.llama_decode", lambda *_: -3)
    path = fetch_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", lambda _: None)
    with (
        closing(Weights(path, devices.ALL_LAYERS)) as weights,
        closing(Context(weights, 1, n_ctx=256)) as context,
        pytest.raises(ModelError, match=r"could not evaluate.*lower embedded\.gpuLayers"),
    ):
        context.evaluate([[1]])


def test_a_cpu_build_beside_nvidias_driver_gets_the_command_that_rebuilds_it(devices, tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    text, fine = devices.report(EmbeddedConfig())
    assert not fine and text.endswith(extra.cuda_build_command())
    variable, *words = shlex.split(extra.cuda_build_command())
    assert variable.startswith("CMAKE_ARGS=-DGGML_CUDA=ON ")
    assert {"--force-reinstall", "--no-cache-dir", f"llama-cpp-python=={version('llama-cpp-python')}"} < set(
        words
    )
