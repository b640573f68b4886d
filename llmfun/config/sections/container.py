"""Limits that every container runs under, unless an environment's options say otherwise."""

from pydantic import Field

from llmfun.config.section import Section


class ContainerLimits(Section):
    memory_limit_mb: int = Field(4096, ge=32, description="Memory for one container, `/tmp` included.")
    process_limit: int = Field(2048, ge=32, description="Processes and threads in one container.")
    tmp_limit_mb: int = Field(1024, ge=1, description="The size of a container's `/tmp`.")
    disk_limit_mb: int = Field(20_480, ge=1, description="A workarea's size with its HOME. It is polled.")
    heartbeat_seconds: float = Field(
        60, ge=1, description="A container that hears nothing from llmfun for this long ends itself."
    )
    volume_expiry_days: float = Field(14, gt=0, description="A volume unused for this long is removed.")
