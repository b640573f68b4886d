"""Reads a Hugging Face tokenizer into the vocabulary that a GGUF file holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gguf import GGUFWriter, TokenType

from llmfun.chat import Json

_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's names for pre-tokenizers, by their steps and `ignore_merges`, which keeps known words whole.
# A wrong name would make the model subtly worse.
_SPLITTERS = {
    (("ByteLevel",), False): "gpt-2",
    (("Digits", "ByteLevel"), False): "smollm",
    ((_LLAMA_3_WORDS, "ByteLevel"), True): "llama-bpe",
    ((_LLAMA_3_WORDS, "ByteLevel"), False): "smaug-bpe",
}
_WORD_START = "\u2581"


@dataclass(frozen=True)
class Vocabulary:
    kind: str
    splitter: str
    tokens: Sequence[str]
    types: Sequence[TokenType]
    merges: Sequence[str]
    roles: Mapping[str, int]  # Token ids by special role, such as `eos`.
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
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in splitter.get("pretokenizers", [splitter])
    )
    name = _SPLITTERS.get((steps, bool(tokenizer["model"].get("ignore_merges"))))
    if tokenizer["model"].get("type") != "BPE" or name is None:
        raise ValueError("its tokenizer is of a kind that llmfun does not convert")
    tokens, types = _tokens(tokenizer, size)
    merges = [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    roles = _roles(tokens, settings, bos="bos_token", eos="eos_token", unknown="unk_token")
    adds_start = settings.get("add_bos_token") or _adds_start(tokenizer.get("post_processor") or {})
    return Vocabulary("gpt2", name, tokens, types, merges, roles, bool(adds_start))


def _adds_start(processor: Json) -> bool:
    """Returns True if a tokenizer's post-processor puts a token before the text, as Llama 3's does."""
    return any(
        "SpecialToken" in step.get("single", [{}])[0] for step in processor.get("processors", [processor])
    )


def word_piece_vocabulary(tokenizer: Json, settings: Json, size: int) -> Vocabulary:
    if tokenizer["model"].get("type", "WordPiece") != "WordPiece" or not settings.get("do_lower_case", True):
        raise ValueError("its tokenizer is not lower-case WordPiece")
    tokens, types = _tokens(tokenizer, size)
    usual = {"cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    # "seperator" is the spelling that GGUF uses.
    roles = _roles(tokens, {**usual, **settings}, bos="cls_token", seperator="sep_token", unknown="unk_token")
    marked = [
        _mark_start(token) if kind == TokenType.NORMAL else token
        for token, kind in zip(tokens, types, strict=True)
    ]
    return Vocabulary("bert", "default", marked, types, (), roles, adds_start=True)


def _mark_start(token: str) -> str:
    """Respells a token for llama.cpp, which marks a word's start where WordPiece marks its continuation."""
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
