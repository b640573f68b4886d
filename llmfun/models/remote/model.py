"""A chat model behind an HTTP endpoint: its window, its retries, and what its replies cost."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from llmfun.aio import to_the_end
from llmfun.chat import Message, Usage
from llmfun.config.prompts import Prompts
from llmfun.config.sections.models import ModelConfig, ServerConfig
from llmfun.events import AttemptDiscarded, Emit, Notice
from llmfun.models.base import Meter, ModelInfo, Reply, Request
from llmfun.models.known import KnownModel
from llmfun.models.prices import priced
from llmfun.models.remote.address import chat_url, shown
from llmfun.models.remote.anthropic_messages import AnthropicMessage
from llmfun.models.remote.chat_completions import ChatCompletion
from llmfun.models.remote.dialect import Dialect, dialect_of, learn
from llmfun.models.remote.discovery import Discovery, ServerFacts
from llmfun.models.remote.failures import Failure, from_event
from llmfun.models.remote.history import CONTINUE, Normalised
from llmfun.models.remote.json_calls import JsonCall
from llmfun.models.remote.openai_responses import OpenAiResponse
from llmfun.models.remote.retries import Retries
from llmfun.models.remote.thinking import refuses_thinking, replay
from llmfun.models.remote.transport import Transport, parse
from llmfun.models.remote.tuning import Tuning
from llmfun.models.remote.wire import Attempt, Body, ModelTarget

ASSUMED_WINDOW = 128_000
SMALLEST_CUT_PROMPT = 1024

_PROTOCOLS: dict[str, type[Attempt]] = {"anthropic": AnthropicMessage, "openAiResponses": OpenAiResponse}
# These servers set the window when they load a model, so they are asked even if contextSize is set.
_LOCAL_TYPES = ("llamaCpp", "ollama", "lmStudio")
# These report no window, so asking would only cost a round trip.
_SILENT_TYPES = ("openAiResponses", "gemini", "deepseek")
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_PLAIN: dict[str, Any] = {"extras": False, "summaries": False}
_REFUSALS = (400, 402, 422, 429)  # Credit and rate limits are checked against the longest reply.


class RemoteModel:
    def __init__(
        self, settings: ModelConfig, server: ServerConfig, known: KnownModel, prompts: Prompts
    ) -> None:
        self._settings = settings
        self._server = server
        self._known = known
        self._prompts = prompts
        self._url = chat_url(server)
        self._transport = Transport(server)
        self._dialect = dialect_of(server.type, settings.model_name, urlsplit(server.url).hostname, known)
        self._facts: ServerFacts | None = None
        self._asking = asyncio.Lock()
        self._has_replied = False
        self._warned_of_cut = False
        self._told: set[str] = set()

    @property
    def name(self) -> str:
        return self._settings.display or self._model_name or self._settings.label

    async def info(self) -> ModelInfo:
        facts = await self._discover()
        limits = [size for size in (facts.window, self._settings.context_size) if size]
        window = min(limits, default=self._known.context_size or ASSUMED_WINDOW)
        dialect = self._dialect
        return ModelInfo(
            window,
            self._tuning(dialect).reserve(window),
            can_constrain=dialect.llama_cpp,
            fixed_tools=dialect.bound_thinking,
            image_types=dialect.image_types,
        )

    async def complete(self, request: Request, emit: Emit) -> Reply:
        retries = Retries(self._server)
        afresh = False  # Whether the server has refused this conversation's earlier thinking.
        refusal = ""  # Why the request now goes without our defaults. That is kept only if it helps.
        while True:
            info = await self.info()
            usual = self._dialect
            sent = replace(usual, **_PLAIN) if refusal else usual
            if self._facts and self._facts.warning:
                self._warn_once(self._facts.warning, emit)
            try:
                reply = await self._attempt(request, info, sent, emit, afresh=afresh)
            except Failure as failure:
                is_stale = not afresh and refuses_thinking(failure)
                # The reply's limit may be all that overflowed, which is no reason to compact.
                may_fit = failure.overflow and self._sent_long_limit(request, info, sent)
                is_adapted = self._adapt(request, usual, sent, failure) or is_stale or may_fit
                if not is_adapted and self._may_refuse_defaults(request, info, sent, failure):
                    refusal, is_adapted = failure.describe(self._server), True
                if is_adapted:
                    afresh |= is_stale
                    request = replace(request, room=0) if may_fit else request
                    emit(AttemptDiscarded(f"{failure.describe(self._server)} Adapting the request."))
                    continue
                self._note(failure)
                wait = retries.wait_after(failure)
                emit(AttemptDiscarded(f"{failure.describe(self._server)} Trying again in {wait:.1f} s."))
            else:
                if refusal and self._dialect.extras:
                    self._dialect = replace(self._dialect, **_PLAIN)
                    text = f"Going on without {self.name}'s default thinking and long replies. {refusal}"
                    emit(Notice(text, "warning"))
                return reply
            await asyncio.sleep(wait)

    async def close(self) -> None:
        await self._transport.close()

    @property
    def _model_name(self) -> str:
        return self._settings.model_name or (self._facts.model_name if self._facts else "")

    def _tuning(self, dialect: Dialect) -> Tuning:
        reported = self._facts.longest_reply if self._facts else None
        return Tuning(self._settings, self._server.type, self._known, dialect, reported)

    async def _discover(self) -> ServerFacts:
        async with self._asking:
            if self._facts is None:
                found = self._facts = await self._ask()
                self._dialect = replace(
                    self._dialect,
                    llama_cpp=self._dialect.llama_cpp or found.llama_cpp,
                    strict_turns=self._dialect.strict_turns or found.strict_turns,
                    template_has_tools=found.template_has_tools,
                )
            return self._facts

    async def _ask(self) -> ServerFacts:
        settings, kind = self._settings, self._server.type
        is_settled = kind in _SILENT_TYPES or (settings.context_size and kind not in _LOCAL_TYPES)
        if is_settled and settings.model_name:
            return ServerFacts()
        return await Discovery(self._transport, self._server, settings.model_name).run()

    def _adapt(self, request: Request, usual: Dialect, sent: Dialect, failure: Failure) -> bool:
        """Returns True if another dialect than the one that was sent may avoid the failure."""
        taught = learn(usual, failure, self._tuning(sent).effort(request))
        if taught and self._dialect == usual:  # Or else a parallel request has changed it: try that first.
            self._dialect = taught
        return taught is not None

    def _may_refuse_defaults(
        self, request: Request, info: ModelInfo, sent: Dialect, failure: Failure
    ) -> bool:
        """Returns True if a lasting refusal came for a request with fields that the user did not ask for."""
        if failure.transient or failure.overflow or failure.status not in _REFUSALS:
            return False
        targets = (self._target(request, info, each) for each in (sent, replace(sent, **_PLAIN)))
        full, plain = (self._new_attempt(each, request, lambda _: None).body([CONTINUE]) for each in targets)
        return self._overlay(full, request) != self._overlay(plain, request)

    def _note(self, failure: Failure) -> None:
        if self._facts and failure.window:
            self._facts = replace(self._facts, window=failure.window, provisional=False)
        elif self._facts and self._facts.provisional and failure.status == 503:
            self._facts = None  # It is loading its model, and may have done so by the next attempt.

    async def _attempt(
        self, request: Request, info: ModelInfo, dialect: Dialect, emit: Emit, *, afresh: bool
    ) -> Reply:
        target, origin = self._target(request, info, dialect), f"{self._model_name} at {shown(self._url)}"
        rules = (origin if dialect.reasoning else None, dialect.strict_turns, dialect.image_types)
        history = request.memo.fold(Normalised, request.messages, *rules).messages
        replayed = replay(request, history, is_bound=dialect.bound_thinking, afresh=afresh)
        attempt = self._new_attempt(target, request, emit)
        body = self._overlay(attempt.body(replayed.messages), request)
        if request.meter:
            covered = await request.meter.admit(_reply_limit(body, target.reply_tokens))
            # Only the usual limit may take a run past its cap.
            if not request.max_tokens and (limit := max(covered, info.reply_tokens)) < target.reply_tokens:
                attempt.target = replace(target, max_tokens=limit, reply_tokens=limit)
                body = self._overlay(attempt.body(replayed.messages), request)
        attempt.stamp = replayed.stamp
        if request.meter:
            await self._send_metered(attempt, body, request.meter)
        else:
            await self._send(attempt, body)
        self._after_reply(request, attempt, emit)
        return self._reply(attempt, origin)

    async def _send(self, attempt: Attempt, body: Body) -> None:
        await self._transport.stream(self._url, body, lambda data: _read(attempt, data))
        if not attempt.complete:
            raise Failure("ended its reply before it was complete")

    async def _send_metered(self, attempt: Attempt, body: Body, meter: Meter) -> None:
        is_free = False
        try:
            await self._send(attempt, body)
        except Failure as failure:
            has_begun = attempt.usage.total_tokens or attempt.text or attempt.reasoning or attempt.calls
            is_free = not has_begun and bool(failure.status or not failure.was_sent)
            raise
        finally:  # A request that is stopped, or that times out, is still billed.
            reply = None if is_free else self._reply(attempt, "")
            await to_the_end(meter.charge(reply, is_whole=attempt.complete))

    def _reply(self, attempt: Attempt, origin: str) -> Reply:
        usage = priced(attempt.usage, self._settings.price or self._known.price, attempt.cache_writes)
        return Reply(attempt.message(origin), usage, attempt.cut_off)

    def _target(self, request: Request, info: ModelInfo, dialect: Dialect) -> ModelTarget:
        settings, tuning = self._settings, self._tuning(dialect)
        limit, effort = tuning.reply_limit(request, info.window), tuning.effort(request)
        cap = request.max_tokens or (limit if settings.max_tokens or request.meter else None)
        return ModelTarget(
            self._model_name, settings, dialect, cap, limit, self._prompts, effort, tuning.thinks(request)
        )

    def _sent_long_limit(self, request: Request, info: ModelInfo, sent: Dialect) -> bool:
        """Returns True if the request asks for a longer reply than the window keeps room for."""
        is_sent = self._server.type == "anthropic" or request.meter is not None
        return is_sent and self._target(request, info, sent).reply_tokens > info.reply_tokens

    def _new_attempt(self, target: ModelTarget, request: Request, emit: Emit) -> Attempt:
        if request.tools and not self._dialect.template_has_tools:
            return JsonCall(target, request, emit)
        return _PROTOCOLS.get(self._server.type, ChatCompletion)(target, request, emit)

    def _overlay(self, body: Body, request: Request) -> Body:
        body = {**body, **self._server.json_fields, **request.parameters}
        if not body.get("stream"):
            body["stream_options"] = None
        if not self._dialect.temperature:
            body["temperature"] = None
        return {key: value for key, value in body.items() if value is not None}

    def _after_reply(self, request: Request, attempt: Attempt, emit: Emit) -> None:
        if not self._has_replied and self._facts and self._facts.provisional:
            self._facts = None  # The model is up now, so run discovery again.
        self._has_replied = True
        effort, usage = attempt.target.effort, attempt.usage
        if effort != (wanted := self._tuning(attempt.target.dialect).wanted_effort(request)):
            instead = f"it gets {effort}" if effort else "no level is sent"
            self._warn_once(f"{self.name} does not take the effort {wanted}, so {instead}.", emit)
        if not self._warned_of_cut and _was_cut(request, usage):
            self._warned_of_cut = True
            text = (
                f"{self.name} read only {usage.input_tokens} tokens of a far longer prompt, so its server is "
                "dropping text. Raise its window (for Ollama, OLLAMA_CONTEXT_LENGTH), or set contextSize."
            )
            emit(Notice(text, "warning"))

    def _warn_once(self, text: str, emit: Emit) -> None:
        if text not in self._told:
            self._told.add(text)
            emit(Notice(text, "warning"))


def _read(attempt: Attempt, data: str) -> bool:
    if data.strip() in ("", "[DONE]"):
        attempt.complete = attempt.complete or bool(data.strip())
        return bool(data.strip())
    event: Any = parse(data)
    if (
        not isinstance(event, dict)
        or event.get("error")
        or "error" in (event.get("type"), event.get("object"))
    ):
        raise from_event(event)
    try:
        return attempt.read(event)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise Failure(
            f"sent an event that breaks its protocol ({error!r}): {data}", "Check server.type."
        ) from error


def _was_cut(request: Request, usage: Usage) -> bool:
    """Returns True if the server truncated the prompt: it counted clearly fewer tokens than it has words."""
    if usage.input_tokens < SMALLEST_CUT_PROMPT:
        return False
    size = request.memo.fold(_Size, request.messages, request.system)
    return size.characters >= usage.input_tokens * 5 and size.words > usage.input_tokens * 1.1


class _Size:
    def __init__(self, system: str) -> None:
        self.characters, self.words = len(system), len(system.split())

    def extend(self, items: Sequence[Message]) -> None:
        self.characters += sum(len(message.content) for message in items)
        self.words += sum(len(message.content.split()) for message in items)


def _reply_limit(body: Body, usual: int) -> int:
    """Returns the reply's limit as it is sent, since `jsonFields` and `/set` can replace ours."""
    limits = map(body.get, _REPLY_LIMITS)
    return max((limit for limit in limits if isinstance(limit, int) and limit > 0), default=usual)
