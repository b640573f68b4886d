"""Settings for containers, their images and their network."""

from pydantic import Field

from llmfun.config.section import Section, Strings


class SandboxConfig(Section):
    default_environment: str | None = Field(
        None, description="As `--env`. Default: by the project's language."
    )
    image: str | None = Field(None, description="As `--image`.")
    allow_net: Strings = Field((), description="Hosts that commands may reach, as `--allow-net`.")
    pass_env: Strings = Field((), description="Host variables that commands get, as `--pass-env`.")
    in_place: bool = Field(False, description="As `--in-place`.")
    allow_host_environment: bool = Field(False, description="As `--allow-host-environment`.")
    base_image: str | None = Field(None, description="A prebuilt image to use instead of building `base`.")
    max_output_bytes: int = Field(30_000, ge=256, description="How much of a command's output is kept.")
