"""The groups of flags that commands share. Each is one parameter, such as `project: ProjectOptions`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from llmfun.errors import UsageError

_PROJECT, _SANDBOX, _CHECK, _RUN = "Project and settings", "Sandbox", "The check", "Model and budgets"
_TASK = "Input and output"

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Paths = Annotated[
    list[str] | None, Argument(metavar="[PATH]...", help="Files or folders. Default: every change.")
]
SessionRef = Annotated[
    str | None,
    Option("--session", metavar="REF", help="A chat session's number, id or title. Default: the active one."),
]


def _flag(panel: str, names: str, text: str, metavar: str | None = None, **more: Any) -> Any:
    return Option(*names.split(), help=text, metavar=metavar, rich_help_panel=panel, **more)


def _sets(key: str, default: object = None) -> Any:
    return field(default=default, metadata={"key": key})


@dataclass(frozen=True)
class ProjectOptions:
    workarea: Annotated[
        Path | None, _flag(_PROJECT, "-w --workarea", "The project. Default: the current folder.", "DIR")
    ] = None
    config: Annotated[
        Path | None, _flag(_PROJECT, "-c --config", "A settings file, in place of .llmfun.yaml.", "FILE")
    ] = None
    trusted_config: Annotated[
        bool, _flag(_PROJECT, "--trusted-config", "Load the project's .llmfun.yaml, this once.")
    ] = False
    no_cwd_config: Annotated[
        bool, _flag(_PROJECT, "--no-cwd-config", "Ignore the project's .llmfun.yaml, AGENTS.md and skills.")
    ] = False
    verbose: Annotated[bool, _flag(_PROJECT, "-v --verbose", "Print diagnostics.")] = False


@dataclass(frozen=True)
class TaskOptions:
    """Files that belong to one run, and so have no setting."""

    prompt_file: Annotated[
        Path | None, _flag(_TASK, "--prompt-file", "Read the task from a file.", "FILE")
    ] = None
    inputs: Annotated[
        list[Path] | None,
        _flag(_TASK, "--input", "Give the model a text as data, such as an issue or a log.", "FILE|-"),
    ] = None
    out: Annotated[
        Path | None, _flag(_TASK, "--out", "Write the results to a folder, for `llmfun publish`.", "DIR")
    ] = None


@dataclass(frozen=True)
class SettingOptions:
    """Flags that each stand for one setting."""

    def settings(self) -> dict[str, object]:
        given = {option.metadata["key"]: getattr(self, option.name) for option in fields(self)}
        return {key: value for key, value in given.items() if value is not None and value is not False}


@dataclass(frozen=True)
class SandboxOptions(SettingOptions):
    env: Annotated[
        str | None, _flag(_SANDBOX, "--env", "The environment. Default: by the project's language.", "TAG")
    ] = _sets("sandboxConfig.defaultEnvironment")
    image: Annotated[str | None, _flag(_SANDBOX, "--image", "Run in any image that has sh.", "REF")] = _sets(
        "sandboxConfig.image"
    )
    allow_net: Annotated[
        list[str] | None,
        _flag(
            _SANDBOX,
            "--allow-net",
            "Let commands reach a host. 'packages' is the package registries.",
            "HOST[:PORT]",
        ),
    ] = _sets("sandboxConfig.allowNet")
    setup: Annotated[
        bool, _flag(_SANDBOX, "--setup", "Install what the project needs, from the package registries.")
    ] = _sets("sandboxConfig.setup", False)
    setup_command: Annotated[
        list[str] | None,
        _flag(_SANDBOX, "--setup-command", "Add a step to setup. It can reach the registries.", "CMD"),
    ] = _sets("sandboxConfig.setupCommands")
    package: Annotated[
        list[str] | None, _flag(_SANDBOX, "--package", "Add a system package to the image.", "NAME")
    ] = _sets("sandboxConfig.packages")
    service: Annotated[
        list[str] | None,
        _flag(_SANDBOX, "--service", "Run postgres, redis or your own service.", "NAME[:VERSION]"),
    ] = _sets("sandboxConfig.services")
    expose: Annotated[
        list[str] | None,
        _flag(_SANDBOX, "--expose", "Show a sandbox's port on this machine's loopback.", "[HOST_PORT:]PORT"),
    ] = _sets("sandboxConfig.expose")
    pass_env: Annotated[
        list[str] | None, _flag(_SANDBOX, "--pass-env", "Give commands one of your variables.", "NAME")
    ] = _sets("sandboxConfig.passEnv")
    in_place: Annotated[
        bool, _flag(_SANDBOX, "--in-place", "Work on the project itself, not a copy. For trusted work.")
    ] = _sets("sandboxConfig.inPlace", False)
    allow_host_environment: Annotated[
        bool, _flag(_SANDBOX, "--allow-host-environment", "Permit environments that run with no container.")
    ] = _sets("sandboxConfig.allowHostEnvironment", False)

    def settings(self) -> dict[str, object]:
        if self.env and self.image:
            raise UsageError("--env and --image cannot be used together. Leave one out.")
        # `image` takes priority over an environment, so --env must clear one set in a settings file.
        return super().settings() | ({"sandboxConfig.image": ""} if self.env else {})


@dataclass(frozen=True)
class CheckOptions(SandboxOptions):
    protect: Annotated[
        list[str] | None, _flag(_CHECK, "--protect", "More paths that the check treats as tests.", "GLOB")
    ] = _sets("agent.protect")
    allow_test_changes: Annotated[
        bool, _flag(_CHECK, "--allow-test-changes", "Judge a patch by its own tests alone.")
    ] = _sets("agent.allowTestChanges", False)


@dataclass(frozen=True)
class RunOptions(CheckOptions):
    check: Annotated[
        str | None,
        _flag(_CHECK, "--check", "A command that the patch must pass in a clean container.", "CMD|auto"),
    ] = _sets("agent.check")
    attempts: Annotated[
        int | None,
        _flag(_CHECK, "--attempts", "Try up to 16 times, and keep the smallest patch that passes.", "N"),
    ] = _sets("agent.attempts")
    receipt: Annotated[
        Path | None, _flag(_CHECK, "--receipt", "Write a record from which to repeat the check.", "FILE")
    ] = _sets("agent.receipt")
    model: Annotated[
        str | None,
        _flag(
            _RUN,
            "--model",
            "PROVIDER:NAME, a name at --base-url, a .gguf file or a Hugging Face name.",
            "NAME",
        ),
    ] = _sets("model")
    base_url: Annotated[
        str | None, _flag(_RUN, "--base-url", "An OpenAI-compatible endpoint, ending in /v1.", "URL")
    ] = _sets("baseUrl")
    effort: Annotated[
        str | None,
        _flag(_RUN, "--effort", "Thinking: none, minimal, low, medium, high, xhigh or max.", "LEVEL"),
    ] = _sets("effort")
    verify: Annotated[
        str | None, _flag(_RUN, "--verify", "A command that must pass in the agent's own workarea.", "CMD")
    ] = _sets("agent.verify")
    max_steps: Annotated[
        int | None, _flag(_RUN, "--max-steps", "The most model requests in a turn.", "N", min=1)
    ] = _sets("agent.maxSteps")
    max_tokens: Annotated[
        int | None, _flag(_RUN, "--max-tokens", "The most tokens, in and out, in a turn.", "N", min=1)
    ] = _sets("agent.maxTokens")
    max_time: Annotated[
        float | None, _flag(_RUN, "--max-time", "The most time that a turn may take.", "SECONDS")
    ] = _sets("agent.maxTime")
    max_cost: Annotated[
        float | None, _flag(_RUN, "--max-cost", "The most that a turn, or a whole batch, may cost.", "USD")
    ] = _sets("agent.maxCost")
    output_schema: Annotated[
        Path | None, _flag(_TASK, "--output-schema", "A JSON Schema that the answer must fit.", "FILE")
    ] = _sets("agent.outputSchema")
    instructions_from: Annotated[
        str | None,
        _flag(_TASK, "--instructions-from", "Take AGENTS.md, skills and roles from this commit.", "REF"),
    ] = _sets("instructionsFrom")
    mcp_config: Annotated[
        list[Path] | None, _flag(_RUN, "--mcp-config", "Give the agent the MCP servers in a file.", "FILE")
    ] = _sets("mcpConfig")
    no_memory: Annotated[bool, _flag(_RUN, "--no-memory", "Neither read nor write memory.")] = _sets(
        "noMemory", False
    )

    def refuse_check(self, reason: str) -> None:
        """Raises `UsageError` if any of the check's flags was given, for work that would ignore it."""
        flags = ("check", "protect", "allow_test_changes", "attempts", "receipt")
        if given := next((flag for flag in flags if getattr(self, flag) not in (None, False, [])), None):
            raise UsageError(f"{reason}, and takes no --{given.replace('_', '-')}. Leave it out.")


def refuse_new_with_session(new: bool, session: str | None) -> None:
    if new and session:
        raise UsageError("--new and --session cannot be used together. Leave one out.")
