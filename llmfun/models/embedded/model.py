"""The `Model` that runs on llama.cpp. One thread owns it, so agents that share it take turns."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from llmfun.config.prompts import Prompts
from llmfun.config.sections.models import EmbeddedConfig
from llmfun.errors import UsageError
from llmfun.events import Emit, Event
from llmfun.models.base import ModelInfo, Reply, Request
from llmfun.models.embedded import extra
from llmfun.models.embedded.hub import fetch_first

if TYPE_CHECKING:
    from llmfun.models.embedded.generator import Generator

ResultT = TypeVar("ResultT")


class EmbeddedModel:
    """Runs `name`: a GGUF path, a Hugging Face name, or None for the configured list. Loads on first use."""

    def __init__(
        self, name: str | None, config: EmbeddedConfig, emit: Emit, prompt_dir: Sequence[Path] = ()
    ) -> None:
        if not extra.is_installed():
            raise UsageError(extra.model_choices())
        self._names = (name,) if name else config.models
        self._config, self._emit, self._prompts = config, emit, Prompts(prompt_dir)
        self._thread = ThreadPoolExecutor(1, "llama.cpp")
        self._generator: Generator | None = None
        self._callers: set[_Caller] = set()

    @property
    def name(self) -> str:
        return self._names[0]

    async def info(self) -> ModelInfo:
        window = (self._generator or await self._run(self._loaded)).window
        return ModelInfo(window, window // 4, embedded=True, can_constrain=True)

    async def complete(self, request: Request, emit: Emit) -> Reply:
        def reply(caller: _Caller) -> Reply:
            from llmfun.models.embedded.replies import answer

            return answer(self._loaded(caller), request, self._prompts, caller.relay(emit), caller.check)

        return await self._run(reply)

    async def close(self) -> None:
        for caller in self._callers:
            caller.gone.set()
        await asyncio.wrap_future(self._thread.submit(self._unload))

    async def _run(self, work: Callable[["_Caller"], ResultT]) -> ResultT:
        caller = _Caller()
        self._callers.add(caller)
        try:
            return await asyncio.wrap_future(self._thread.submit(work, caller))
        finally:
            caller.gone.set()
            self._callers.remove(caller)

    def _loaded(self, caller: "_Caller") -> "Generator":
        caller.check()
        if self._generator is None:
            from llmfun.models.embedded.generator import Generator

            emit = caller.relay(self._emit)
            name, path = fetch_first(self._names, emit)
            self._names = (name,)
            self._generator = Generator(path, self._config, emit)
        return self._generator

    def _unload(self) -> None:
        generator, self._generator = self._generator, None
        if generator:
            generator.close()


class _Caller:
    """The model thread's handle on the coroutine that awaits it. If that is cancelled, the work stops."""

    def __init__(self) -> None:
        self.gone = threading.Event()
        self._loop = asyncio.get_running_loop()

    def check(self) -> None:
        if self.gone.is_set():
            raise asyncio.CancelledError

    def relay(self, emit: Emit) -> Emit:
        def deliver(event: Event) -> None:
            if not self.gone.is_set():
                emit(event)

        def send(event: Event) -> None:
            self.check()
            self._loop.call_soon_threadsafe(deliver, event)

        return send
