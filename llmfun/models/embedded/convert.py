"""Converts Llama, SmolLM3 and BERT models, with their tokenizers, from safetensors to GGUF.

It needs only numpy, and holds one tensor in memory at a time.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray

from llmfun.chat import Json
from llmfun.config.resources import RESOURCES
from llmfun.errors import UsageError
from llmfun.events import Emit, Progress
from llmfun.models.embedded.vocabulary import Vocabulary, byte_pair_vocabulary, word_piece_vocabulary

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "bert": gguf.MODEL_ARCH.BERT,
}
_ROPELESS_STEP = 4  # llama.cpp leaves RoPE out of every fourth layer of SmolLM3, whatever the file says.
_FORMATS = {"Q8_0": Format.Q8_0, "Q4_0": Format.Q4_0, "F16": Format.F16, "F32": Format.F32}
_UNUSED_TENSOR = re.compile(r"position_ids|^pooler\.|^cls\.|inv_freq")
_EXACT_TENSORS = ("position_embd.weight", "token_types.weight")  # Kept as F32: llama.cpp adds them as is.


class Converter:
    """Converts one model. The constructor reads only the small files, and rejects unsupported models."""

    def __init__(self, name: str, files: Mapping[str, Path], quantization: str | None) -> None:
        self._name, self._files = name, files
        with self._explained():
            self._config = self._json("config.json")
            self._kind = self._config["model_type"]
            self._check_architecture()
            self._format = _format(quantization or ("F16" if self._kind == "bert" else "Q8_0"))
            read = word_piece_vocabulary if self._kind == "bert" else byte_pair_vocabulary
            self._vocabulary: Vocabulary = read(
                self._json("tokenizer.json"), self._json("tokenizer_config.json"), self._config["vocab_size"]
            )

    def write(self, weights: Sequence[Path], target: Path, emit: Emit) -> None:
        task = f"Converting {self._name}"
        with self._explained(), closing(gguf.GGUFWriter(target, self._kind)) as writer:
            tensors = self._tensors(weights)
            self._write_header(writer, tensors)
            for done, (name, tensor) in enumerate(tensors.items()):
                emit(Progress(task, name, done, len(tensors)))
                writer.write_tensor_data(
                    gguf.quantize(self._values(name, tensor), self._stored_as(name, tensor))
                )
        emit(Progress(task, finished=True))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, ValueError) as error:
            reason = f"{error} is missing from its files" if isinstance(error, KeyError) else error
            raise UsageError(
                f"{self._name} cannot be converted: {reason}. Name a repository that holds it as GGUF."
            ) from error

    def _json(self, file: str) -> Json:
        return dict(json.loads(self._files[file].read_bytes())) if file in self._files else {}

    def _check_architecture(self) -> None:
        if self._kind not in _ARCHITECTURES:
            raise ValueError(
                f"llmfun converts {', '.join(_ARCHITECTURES)} models, and this one is {self._kind}"
            )
        rope = self._config.get("rope_scaling") or self._config.get("rope_parameters") or {}
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            raise ValueError("it uses RoPE scaling")
        if self._kind == "smollm3":
            _check_smollm3(self._config)

    def _tensors(self, weights: Sequence[Path]) -> dict[str, LocalTensor]:
        names = gguf.get_tensor_name_map(_ARCHITECTURES[self._kind], self._config["num_hidden_layers"])
        tensors = {}
        for file in weights:
            for source, tensor in SafetensorsLocal(file).tensors.items():
                source = source.removeprefix("bert.")
                if not _UNUSED_TENSOR.search(source):
                    name = names.get_name(source, try_suffixes=(".weight", ".bias"))
                    if name is None:
                        raise ValueError(f"its tensor {source} is of an unknown kind")
                    tensors[name] = tensor
        return tensors

    def _write_header(self, writer: gguf.GGUFWriter, tensors: Mapping[str, LocalTensor]) -> None:
        self._describe(writer)
        for name, tensor in tensors.items():
            stored, shape = self._stored_as(name, tensor), self._shape(name, tensor)
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, stored))
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size, raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()

    def _describe(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        writer.add_name(self._name)
        writer.add_context_length(self._window())
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        self._vocabulary.write(writer)
        (self._describe_bert if self._kind == "bert" else self._describe_llama)(writer)

    def _describe_llama(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        if "bos" not in self._vocabulary.roles and config.get("bos_token_id") is not None:
            writer.add_bos_token_id(config["bos_token_id"])  # llama.cpp would assume token 11.
        writer.add_head_count_kv(self._heads("attn_k"))
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10_000))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        file = self._files.get("chat_template.jinja")
        template = (
            file.read_text("utf-8") if file else self._json("tokenizer_config.json").get("chat_template")
        )
        if template:
            writer.add_chat_template(with_past_calls(template) if isinstance(template, str) else template)

    def _describe_bert(self, writer: gguf.GGUFWriter) -> None:
        first_token = self._json("1_Pooling/config.json").get("pooling_mode_cls_token")
        writer.add_pooling_type(gguf.PoolingType.CLS if first_token else gguf.PoolingType.MEAN)
        writer.add_layer_norm_eps(self._config["layer_norm_eps"])
        writer.add_token_type_count(self._config["type_vocab_size"])
        writer.add_causal_attention(False)

    def _window(self) -> int:
        """Returns the trained window. For a sentence embedder it is often below the position limit."""
        positions: int = self._config["max_position_embeddings"]
        return min(positions, int(self._json("sentence_bert_config.json").get("max_seq_length") or positions))

    def _heads(self, projection: str) -> int:
        shared = self._config.get("num_key_value_heads") if projection == "attn_k" else None
        return int(shared or self._config["num_attention_heads"])

    def _shape(self, name: str, tensor: LocalTensor) -> tuple[int, ...]:
        return (self._window(), tensor.shape[1]) if name == "position_embd.weight" else tensor.shape

    def _stored_as(self, name: str, tensor: LocalTensor) -> Format:
        if len(tensor.shape) == 1 or name in _EXACT_TENSORS:
            return Format.F32
        block_size, _ = gguf.GGML_QUANT_SIZES[self._format]
        return self._format if tensor.shape[-1] % block_size == 0 else Format.F16

    def _values(self, name: str, tensor: LocalTensor) -> NDArray[Any]:
        values = _floats(tensor)[: self._shape(name, tensor)[0]]
        projection = name.split(".")[-2]
        if self._kind != "bert" and projection in ("attn_q", "attn_k"):
            # Hugging Face rotates each head's two halves; llama.cpp rotates neighbouring pairs.
            halves = values.reshape(self._heads(projection), 2, -1, *values.shape[1:])
            return halves.swapaxes(1, 2).reshape(values.shape)
        return values


def with_past_calls(template: str) -> str:
    """Completes a chat template that, like SmolLM3's, asks for tool calls but never shows past ones.

    The embedded model does not need this, but without it `llama-server` parses none of the model's calls.
    """
    if "<tool_call>" not in template or "tool_calls" in template:
        return template
    return (RESOURCES / "config" / "past-tool-calls.jinja").read_text("utf-8") + template


def _check_smollm3(config: Json) -> None:
    layers = range(1, config["num_hidden_layers"] + 1)
    step = config.get("no_rope_layer_interval") or _ROPELESS_STEP
    with_rope = config.get("no_rope_layers") or [layer % step != 0 for layer in layers]
    if with_rope != [layer % _ROPELESS_STEP != 0 for layer in layers] or config.get("use_sliding_window"):
        raise ValueError("its attention layers are not those that llama.cpp assumes for SmolLM3")


def _format(quantization: str) -> Format:
    if quantization.upper() not in _FORMATS:
        raise ValueError(f"llmfun writes {', '.join(_FORMATS)}, but not {quantization}")
    return _FORMATS[quantization.upper()]


def _floats(tensor: LocalTensor) -> NDArray[np.float32]:
    data = np.asarray(tensor.mmap_bytes())
    if tensor.dtype == "BF16":
        data = np.left_shift(data.view(np.uint16), 16, dtype=np.uint32)
    elif tensor.dtype == "F16":
        data = data.view(np.float16).astype(np.float32)
    elif tensor.dtype != "F32":
        raise ValueError(f"its weights are of type {tensor.dtype}")
    return data.view(np.float32).reshape(tensor.shape)
