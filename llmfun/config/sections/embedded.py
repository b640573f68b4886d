"""Settings for the model that runs inside llmfun, on llama.cpp."""

from pydantic import Field

from llmfun.config.section import Section


class EmbeddedConfig(Section):
    gpu_layers: int = Field(0, ge=-1, description="Layers to offload to a GPU; -1 is all of them.")
