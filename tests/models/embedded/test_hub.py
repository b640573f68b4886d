import json
import struct
from concurrent.futures import ThreadPoolExecutor

import gguf
import jinja2
import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_url

from llmfun.config.resources import user_cache_dir
from llmfun.errors import ModelError, UsageError
from llmfun.events import Notice, Progress
from llmfun.models.embedded.hub import choose_gguf, fetch_first, fetch_gguf
from tests.support.hub_server import HubServer

EMBEDDINGS = np.linspace(-1, 1, 4 * 32, dtype=np.float32).reshape(4, 32)
QUERIES = np.arange(32, dtype=np.float32).repeat(32).reshape(32, 32)
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def ignore(event):
    pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HubServer()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    files = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
    assert hf_hub_url("acme/m", "file").startswith(server.url), "these tests must stay on loopback"
    yield server
    server.stop()


def safetensors(tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def tiny_llama(tokenizer_changes=None, **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 64, "vocab_size": 4}
    config = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 8, "rms_norm_eps": 1e-5}
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
        "added_tokens": [{"id": 3, "content": "<end>", "special": True}],
    }
    tensors = {"model.embed_tokens.weight": EMBEDDINGS, "model.layers.0.self_attn.q_proj.weight": QUERIES}
    return {
        "config.json": json.dumps(config | sizes | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer | (tokenizer_changes or {})).encode(),
        "tokenizer_config.json": b'{"eos_token": "<end>", "chat_template": "hello"}',
        "model.safetensors": safetensors(tensors),
        "pytorch_model.bin": b"a pickle",
    }


def split_by(pattern, **model):
    steps = [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel"}]
    model |= {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "model": model}


def cached_models():
    return sorted(path.name for path in (user_cache_dir() / "models").iterdir() if path.suffix != ".lock")


def test_a_download_is_announced_first_and_needs_no_network_afterwards(hub):
    hub.repositories["acme/m"] = {"m-Q8_0.gguf": b"large", "m-Q4_K_M.gguf": b"small"}
    seen = []
    path = fetch_gguf("acme/m", lambda event: seen.append((event, len(hub.downloads))))
    hub.stop()

    (notice, downloads_by_then), (last, _) = seen[0], seen[-1]
    assert (type(notice), downloads_by_then) == (Notice, 0)
    assert "m-Q4_K_M.gguf" in notice.text
    assert (type(last), last.done, last.finished) == (Progress, 5, True)
    assert path.read_bytes() == b"small"
    assert fetch_gguf("acme/m", ignore) == path


def test_every_part_of_a_split_model_lies_beside_the_first(hub):
    parts = ["m-q8_0-00001-of-00002.gguf", "m-q8_0-00002-of-00002.gguf"]
    hub.repositories["acme/m"] = {name: name.encode() for name in [*parts, "m-f16.gguf", "mmproj-q8_0.gguf"]}
    path = fetch_gguf("acme/m:Q8_0", ignore)
    assert path.name == parts[0]
    assert sorted(file.name for file in path.parent.iterdir()) == parts


def test_a_quantization_is_matched_whole_and_a_missing_one_lists_the_rest():
    files = ["m-bf16.gguf", "m-f16.gguf", "m-Q4_K_M.gguf"]
    assert choose_gguf(files, "F16", "acme/m") == ["m-f16.gguf"]
    assert choose_gguf(["odd.gguf"], None, "acme/m") == ["odd.gguf"]
    with pytest.raises(UsageError, match=r"no Q4_K quantization.*m-Q4_K_M\.gguf"):
        choose_gguf(files, "Q4_K", "acme/m")


def test_safetensors_are_converted_once_even_by_two_callers(hub):
    hub.repositories["acme/m"] = tiny_llama()
    events = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: fetch_gguf("acme/m", events.append), range(2))

    assert first == second
    assert sum(isinstance(event, Notice) for event in events) == 1
    assert "pytorch_model.bin" not in hub.downloads
    reader = gguf.GGUFReader(first)
    values = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    assert np.allclose(values["token_embd.weight"], EMBEDDINGS, atol=0.01)
    assert values["blk.0.attn_q.weight"][:8, 0].round().tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert reader.fields["tokenizer.ggml.eos_token_id"].contents() == 3


def test_smollm3_is_converted_with_its_own_architecture_and_a_template_that_shows_past_calls(hub):
    tokenizer = split_by(LLAMA_3_WORDS, ignore_merges=True)
    files = tiny_llama(tokenizer, model_type="smollm3", no_rope_layers=[1], rope_theta=5e6, bos_token_id=2)
    hub.repositories["acme/m"] = files | {
        "chat_template.jinja": b"Use <tool_call>. {{ messages[0].content }}"
    }
    reader = gguf.GGUFReader(fetch_gguf("acme/m:F32", ignore))

    fields = {name: field.contents() for name, field in reader.fields.items()}
    assert (fields["general.architecture"], fields["smollm3.rope.freq_base"]) == ("smollm3", 5e6)
    assert (fields["tokenizer.ggml.pre"], fields["tokenizer.ggml.add_bos_token"]) == ("llama-bpe", False)
    assert fields["tokenizer.ggml.bos_token_id"] == 2
    assert reader.tensors[1].data[:8, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    past = {"role": "assistant", "tool_calls": [{"function": {"name": "ls", "arguments": {"path": "."}}}]}
    assert jinja2.Template(fields["tokenizer.chat_template"]).render(messages=[past]) == (
        'Use <tool_call>. <tool_call>\n{"name": "ls", "arguments": {"path": "."}}\n</tool_call>'
    )


@pytest.mark.parametrize("template", ["Hello", "<tool_call>{{ messages[0].tool_calls }}"])
def test_any_other_template_is_stored_as_it_is(hub, template):
    hub.repositories["acme/m"] = tiny_llama() | {"chat_template.jinja": template.encode()}
    assert (
        gguf.GGUFReader(fetch_gguf("acme/m", ignore)).fields["tokenizer.chat_template"].contents() == template
    )


def test_a_start_token_that_only_the_post_processor_adds_is_recorded(hub):
    start = {"single": [{"SpecialToken": {"id": "<end>"}}, {"Sequence": {"id": "A"}}]}
    processors = {"post_processor": {"processors": [{"type": "ByteLevel"}, start]}}
    hub.repositories["acme/m"] = tiny_llama(split_by(LLAMA_3_WORDS) | processors)
    fields = gguf.GGUFReader(fetch_gguf("acme/m", ignore)).fields
    assert fields["tokenizer.ggml.add_bos_token"].contents() is True
    assert fields["tokenizer.ggml.pre"].contents() == "smaug-bpe"


def test_an_interrupted_conversion_leaves_nothing_and_can_be_repeated(hub):
    hub.repositories["acme/m"] = tiny_llama()

    def interrupt(event):
        if isinstance(event, Progress) and event.task.startswith("Converting") and event.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch_gguf("acme/m", interrupt)
    assert cached_models() == []
    assert len(gguf.GGUFReader(fetch_gguf("acme/m", ignore)).tensors) == 2


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("acme/m", {"model_type": "mamba"}, "this one is mamba"),
        ("acme/m", {"rope_scaling": {"rope_type": "yarn"}}, "RoPE scaling"),
        ("acme/m", {"model_type": "smollm3", "no_rope_layers": [0]}, "attention layers"),
        ("acme/m", {"model_type": "smollm3", "no_rope_layer_interval": 1}, "attention layers"),
        ("acme/m", {"model_type": "smollm3", "use_sliding_window": True}, "attention layers"),
        ("acme/m", {"tokenizer_changes": split_by(r"\w+")}, "its tokenizer"),
        ("acme/m:Q5_K_M", {}, "but not Q5_K_M"),
    ],
)
def test_what_cannot_be_converted_is_refused_before_its_weights_are_fetched(hub, name, changes, reason):
    hub.repositories["acme/m"] = tiny_llama(**changes)
    with pytest.raises(UsageError, match=reason):
        fetch_gguf(name, ignore)
    assert "model.safetensors" not in hub.downloads


def test_the_next_model_in_the_list_runs_with_a_notice(hub):
    hub.repositories["acme/last"] = {"m.gguf": b"weights"}
    events = []
    name, path = fetch_first(["acme/best", "acme/last"], events.append)
    assert (name, path.read_bytes()) == ("acme/last", b"weights")
    assert events[0].text == (
        "acme/best could not be fetched: Hugging Face answered 403. Falling back to acme/last."
    )


def test_a_hub_that_does_not_answer_is_a_model_error(hub):
    hub.stop()
    with pytest.raises(ModelError, match="Check the network"):
        fetch_gguf("acme/m", ignore)


@pytest.mark.parametrize(
    "name", ["gpt-4o", "../up", "a/b/c", "a/b:", "a/b..c", "", "missing.gguf", "~no such user/m.gguf"]
)
def test_a_bad_name_is_a_usage_error(hub, name):
    with pytest.raises(UsageError):
        fetch_gguf(name, ignore)


def test_a_path_is_used_where_it_is(home):
    (home / "m.gguf").touch()
    assert fetch_gguf("~/m.gguf", ignore) == home / "m.gguf"
