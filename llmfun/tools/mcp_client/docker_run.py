"""Reads an entry that says `docker run IMAGE` as one that names the image, so that llmfun confines it."""

from collections.abc import Collection

from llmfun.config.sections.mcp import McpServerConfig
from llmfun.errors import UsageError
from llmfun.tools.mcp_client.programs import name_of, split_options, values_of, words_of

_IDLE = ("-i", "--interactive", "--rm", "--init", "-q", "--quiet")
_FOLDER = ("-w", "--workdir")
_VALUED = ("-e", "--env", *_FOLDER, "--entrypoint", "--pull", "--name")
_ADVICE = {
    **dict.fromkeys(
        ("-v", "--volume", "--mount"),
        "No folder is mounted. To give it the project's files, use its uvx or npx entry.",
    ),
    **dict.fromkeys(("--network", "--net", "--add-host"), "Leave it out, and list its hosts in `allowNet`."),
    "--env-file": "Leave it out, and put the variables in `env`.",
}


def without_docker(entry: McpServerConfig, host_variables: Collection[str]) -> McpServerConfig:
    """Returns any other entry as it is. Raises `UsageError` for an option that llmfun cannot honour."""
    if entry.image or entry.url:
        return entry
    program, *words = words_of(entry)
    if (name := name_of(program)) not in ("docker", "podman"):
        return entry
    if words[:1] != ["run"]:
        raise UsageError(f"A server cannot run {name}. Name its `image` instead, and keep its `env`.")
    options, rest = split_options(name, words[1:], _VALUED, _IDLE, _ADVICE, "image")
    env = dict(entry.env)
    for variable, is_given, value in (each.partition("=") for each in values_of(options, "-e", "--env")):
        if is_given:
            env[variable] = value
        elif variable in host_variables:
            env.setdefault(variable, f"${{{variable}}}")
    command, folder = (["", *values_of(options, *names)][-1] for names in (["--entrypoint"], _FOLDER))
    return entry.model_copy(
        update={"image": rest[0], "command": command, "args": tuple(rest[1:]), "env": env, "cwd": folder}
    )
