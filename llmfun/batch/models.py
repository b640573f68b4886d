"""Models that outlive a task, so that a batch loads the weights, or asks a server for its window, once."""

from llmfun.config.schema import Config
from llmfun.config.sections.models import ModelConfig, ModelSettings
from llmfun.events import Emit
from llmfun.models.base import Model
from llmfun.models.select import open_model

_DECIDING_SETTINGS = (*ModelSettings.model_fields, "embedded", "prompt_dir")


class SharedModels:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._open: list[tuple[object, Model]] = []

    def lend(self, settings: ModelConfig, config: Config) -> Model:
        """Tasks share a model only if their settings are equal, keys included."""
        wanted = (settings, *(getattr(config, name) for name in _DECIDING_SETTINGS))
        model = next((model for key, model in self._open if key == wanted), None)
        if model is None:
            model = open_model(settings, config, self._emit)
            self._open.append((wanted, model))
        return model

    async def close(self) -> None:
        while self._open:
            await self._open.pop()[1].close()
