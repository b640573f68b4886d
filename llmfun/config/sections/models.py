"""Settings for chat models and the servers behind them."""

from pydantic import Field

from llmfun.config.section import Section


class ModelConfig(Section):
    model_name: str = Field("", description="The name that the server knows the model by.")
    display: str = Field("", description="The name shown in menus.")
    context_size: int | None = Field(
        None, gt=0, description="The window, in tokens. Default: ask the server."
    )


class SummaryModelConfig(ModelConfig):
    prompt: str = Field("SUMMARY.md", description="The prompt file for summaries.")
    context_chunk_size: int | None = Field(None, gt=0, description="The most tokens summarised per request.")


class VisionModelConfig(ModelConfig):
    system_prompt: str = Field("", description="Replaces the prompt file VISION.md.")
    timeout_secs: float = Field(300, gt=0, description="The longest wait for a description.")


class ModelSettings(Section):
    model: str | None = Field(None, description="The model to use, as `--model` takes it.")
    base_url: str | None = Field(None, description="An OpenAI-compatible endpoint, as `--base-url` takes it.")
    code_models: tuple[ModelConfig, ...] = Field((), description="The models that `/model` offers.")
    active_code_model_index: int = Field(0, ge=0, description="Which of `codeModels` runs, from 0.")
    summary_model: SummaryModelConfig | None = Field(None, description="Writes summaries and titles.")
    vision_model: VisionModelConfig | None = Field(None, description="Describes images for the main model.")
