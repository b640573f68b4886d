"""A loaded chat model: from turns to tokens, and from tokens to text. Blocking, and for one thread."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import llama_cpp as lib

from llmfun.chat import Usage
from llmfun.config.resources import user_cache_dir
from llmfun.config.sections.models import EmbeddedConfig
from llmfun.errors import ContextOverflow, ModelError
from llmfun.events import Emit, Notice, Progress
from llmfun.models.embedded import devices
from llmfun.models.embedded.kv_cache import KvCache
from llmfun.models.embedded.native import Context, LlamaError, Tokens, Weights
from llmfun.models.embedded.prefixes import PrefixStore, shared_length
from llmfun.models.embedded.repetition import guess_next, is_looping
from llmfun.models.embedded.sampler import Sampler
from llmfun.models.embedded.template import ChatTemplate, TemplateMessage

# A request can be cancelled only between batches, so on a CPU they are short.
_CPU_BATCH, _GPU_BATCH = 64, 512
_MIN_REPLY_TOKENS = 32
_READING = "The model is reading the prompt"
_TOKENS_WORTH_PROGRESS = 200


@dataclass(frozen=True)
class Generation:
    turns: Sequence[TemplateMessage]
    opening: Sequence[TemplateMessage]  # The turns before any message. This prefix is cached between runs.
    grammar: str | None
    max_tokens: int


@dataclass(frozen=True)
class Generated:
    text: str
    usage: Usage
    cut_off: bool


class Generator:
    def __init__(self, path: Path, config: EmbeddedConfig, emit: Emit) -> None:
        self._temperature = config.temperature
        layers = devices.gpu_layers(config)
        if config.gpu_layers and not layers:
            emit(Notice(devices.report(config)[0], "warning"))
        try:
            self._load(path, config, layers)
        except LlamaError as error:
            if not layers or config.gpu_layers is not None:
                raise
            # Nobody asked for the GPU, so one that is too small or too busy must not end the run.
            advice = "Trying the CPU. Set embedded.gpuLayers to the number of layers that fit, or to 0."
            emit(Notice(f"The model did not load on the GPU ({error.reason}). {advice}", "warning"))
            self._load(path, config, 0)

    def _load(self, path: Path, config: EmbeddedConfig, gpu_layers: int) -> None:
        batch = _GPU_BATCH if gpu_layers else _CPU_BATCH
        with ExitStack() as stack:
            self.weights = stack.enter_context(closing(Weights(path, gpu_layers)))
            self._template, self._banned = _read_vocabulary(self.weights, path)
            self.window = min(config.context_size, self.weights.trained_window)
            self.max_tokens = config.max_tokens or self.window // 2
            context = Context(self.weights, config.threads, n_ctx=self.window, n_batch=batch, n_ubatch=batch)
            stack.callback(context.close)
            self._cache = KvCache(self.weights, context, _prefix_store(path, config, gpu_layers), batch)
            self.close = stack.pop_all().close

    def tokenize(self, turns: Sequence[TemplateMessage]) -> list[int]:
        pieces = self._template.pieces(turns)
        tokens = [token for piece in pieces for token in self.weights.tokenize(piece, special=True)]
        start = lib.llama_vocab_bos(self.weights.vocabulary)
        lacks_start = lib.llama_vocab_get_add_bos(self.weights.vocabulary) and tokens[:1] != [start]
        return [start, *tokens] if lacks_start else tokens

    def generate(self, generation: Generation, emit: Emit, on_text: Callable[[str], None]) -> Generated:
        """Generates a reply. Either callback may raise to stop it, and evaluated tokens stay cached."""
        prompt = self.tokenize(generation.turns)
        room = self.window - len(prompt)
        if room < min(generation.max_tokens, _MIN_REPLY_TOKENS):
            raise ContextOverflow(
                f"The prompt has {len(prompt):,} tokens, and the embedded model's window is {self.window:,}. "
                "Start a new chat session, or raise embedded.contextSize.",
                self.window,
            )
        with closing(Sampler(self.weights, generation.grammar, self._banned, self._temperature)) as sampler:
            reused = self._read(prompt, generation.opening, emit)
            text, count, cut_off = self._write(
                self._tokens(prompt[-1], sampler), min(generation.max_tokens, room), on_text
            )
        return Generated(text, Usage(len(prompt), count, reused), cut_off)

    def _read(self, prompt: Tokens, opening: Sequence[TemplateMessage], emit: Emit) -> int:
        fixed = shared_length(prompt, self.tokenize(opening))

        def progress(done: int, total: int) -> None:
            if total > _TOKENS_WORTH_PROGRESS:
                emit(Progress(_READING, done=done, total=total))

        reused = self._cache.load(prompt, fixed, progress)
        if len(prompt) - 1 - reused > _TOKENS_WORTH_PROGRESS:
            emit(Progress(_READING, finished=True))
        return reused

    def _write(
        self, tokens: Iterator[int], limit: int, on_text: Callable[[str], None]
    ) -> tuple[str, int, bool]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text, reply = "", list[int]()
        while len(reply) < limit and not is_looping(reply):
            reply.append(token := next(tokens))
            if self.weights.ends_reply(token):
                return text, len(reply), False
            text += decoder.decode(self.weights.piece(token))
            on_text(text)
        return text, len(reply), True

    def _tokens(self, token: int, sampler: Sampler) -> Iterator[int]:
        """Yields the reply's tokens, with speculative decoding, since edits mostly copy earlier text."""
        cache = self._cache
        while True:
            start = len(cache.tokens)
            guess = guess_next([*cache.tokens, token])[: self.window - start - 1] if cache.can_rewind else ()
            cache.extend([token, *guess])
            for index, guessed in enumerate([*guess, None]):
                token = sampler.pick(cache.logits(index))
                yield token
                if token != guessed:
                    break
            cache.rewind(start + index + 1)


def _read_vocabulary(weights: Weights, path: Path) -> tuple[ChatTemplate, list[int]]:
    """Returns the chat template, and the control tokens that are banned from replies."""
    source = lib.llama_model_chat_template(weights.handle, None)
    if not source:
        raise ModelError(f"{path} has no chat template, so it is not a chat model. Name an instruct model.")
    vocabulary = weights.vocabulary
    marked = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_USER_DEFINED | lib.LLAMA_TOKEN_ATTR_UNKNOWN
    special = [t for t in range(weights.vocabulary_size) if lib.llama_vocab_get_attr(vocabulary, t) & marked]

    def text(token: int) -> str:
        return str(lib.llama_vocab_get_text(vocabulary, token).decode(errors="replace")) if token >= 0 else ""

    ends = text(lib.llama_vocab_bos(vocabulary)), text(lib.llama_vocab_eos(vocabulary))
    banned = [t for t in special if lib.llama_vocab_is_control(vocabulary, t) and not weights.ends_reply(t)]
    return ChatTemplate(source.decode(errors="replace"), map(text, special), *ends), banned


def _prefix_store(path: Path, config: EmbeddedConfig, gpu_layers: int) -> PrefixStore:
    status = path.stat()
    identity = f"{path} {status.st_size} {status.st_mtime_ns} {lib.__version__} {gpu_layers}"
    return PrefixStore(user_cache_dir() / "prefixes", identity, config.prefix_cache_mb << 20)
