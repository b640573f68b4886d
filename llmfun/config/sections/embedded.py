"""Settings for the model that runs inside llmfun, on llama.cpp."""

from pydantic import Field

from llmfun.config.section import Section, Strings


class EmbeddedConfig(Section):
    models: Strings = Field(
        ("Qwen/Qwen3-4B-GGUF:Q4_K_M", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        min_length=1,
        description="With no model named, the first of these that can be fetched runs.",
    )
    context_size: int = Field(8192, ge=256, description="The window, unless the model's own is smaller.")
    max_tokens: int | None = Field(None, gt=0, description="The longest reply. Default: half the window.")
    temperature: float = Field(0, ge=0, le=2, description="0 always picks the likeliest token.")
    threads: int = Field(0, ge=0, description="CPU threads; 0 chooses by the machine.")
    gpu_layers: int = Field(0, ge=-1, description="Layers to offload to a GPU; -1 is all of them.")
    prefix_cache_mb: int = Field(
        1024, ge=0, description="Disk space for evaluated prompt prefixes; 0 keeps none between runs."
    )
