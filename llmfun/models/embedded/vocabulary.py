"""Reads a Hugging Face tokenizer into the form that GGUF stores. Raises `ValueError` for other kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gguf import GGUFWriter, TokenType

from llmfun.chat import Json

# llama.cpp knows each way of splitting text by a name. A wrong one would make the model subtly worse.
_SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
_WORD_START = "\u2581"


@dataclass(frozen=True)
class Vocabulary:
    kind: str
    splitter: str
    tokens: Sequence[str]
    types: Sequence[TokenType]
    merges: Sequence[str]
    roles: Mapping[str, int]  # Such as `eos`, with its token.
    adds_start: bool

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model(self.kind)
        writer.add_tokenizer_pre(self.splitter)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.types)
        writer.add_add_bos_token(self.adds_start)
        if self.merges:
            writer.add_token_merges(self.merges)
        for role, token in self.roles.items():
            writer.add_uint32(f"tokenizer.ggml.{role}_token_id", token)


def byte_pair_vocabulary(tokenizer: Json, settings: Json, size: int) -> Vocabulary:
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter]))
    if tokenizer["model"].get("type") != "BPE" or steps not in _SPLITTERS:
        raise ValueError("its tokenizer is of a kind that llmfun does not convert")
    tokens, types = _tokens(tokenizer, size)
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    roles = _roles(tokens, settings, bos="bos_token", eos="eos_token", unknown="unk_token")
    return Vocabulary(
        "gpt2", _SPLITTERS[steps], tokens, types, merges, roles, bool(settings.get("add_bos_token"))
    )


def word_piece_vocabulary(tokenizer: Json, settings: Json, size: int) -> Vocabulary:
    if tokenizer["model"].get("type", "WordPiece") != "WordPiece" or not settings.get("do_lower_case", True):
        raise ValueError("its tokenizer is not lower-case WordPiece")
    tokens, types = _tokens(tokenizer, size)
    usual = {"cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    # GGUF spells "seperator" so.
    roles = _roles(tokens, {**usual, **settings}, bos="cls_token", seperator="sep_token", unknown="unk_token")
    marked = [
        _mark_start(token) if kind == TokenType.NORMAL else token
        for token, kind in zip(tokens, types, strict=True)
    ]
    return Vocabulary("bert", "default", marked, types, (), roles, adds_start=True)


def _mark_start(token: str) -> str:
    """WordPiece marks the pieces that continue a word; llama.cpp marks those that begin one."""
    return token.removeprefix("##") if token.startswith("##") else _WORD_START + token


def _tokens(tokenizer: Json, size: int) -> tuple[list[str], list[TokenType]]:
    known = {number: (text, TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        known[added["id"]] = (
            added["content"],
            TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED,
        )
    rows = [known.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(size)]
    return [text for text, _ in rows], [kind for _, kind in rows]


def _roles(tokens: Sequence[str], settings: Json, **keys: str) -> dict[str, int]:
    named = {role: settings[key] for role, key in keys.items() if settings.get(key)}
    return {
        role: tokens.index(text if isinstance(text, str) else text["content"]) for role, text in named.items()
    }
