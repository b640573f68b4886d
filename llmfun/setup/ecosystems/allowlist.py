"""What the readers of devcontainer and Compose files share: plain variables, and saying what was skipped."""

import re
from collections.abc import Collection, Iterable, Sequence

from llmfun.environments.environment import WORKAREA
from llmfun.project.data import Data
from llmfun.project.paths import listed
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced
from llmfun.text import shorten

_MAX_NAMED = 100
_WITH_DEFAULT = re.compile(r"\$\{\w{1,100}:?-([^${}]{0,1000})\}")


def other_keys(table: Data, used: Collection[str], inside: str = "") -> list[str]:
    return [f"{inside}{shorten(key, 60)}" for key in table.names if key not in used]


def name_skipped(files: ProjectFiles, path: str, keys: Sequence[str]) -> None:
    if keys:
        files.warn(path, f"These keys of {path} were skipped: {listed(keys, _MAX_NAMED)}.")


def literal(text: str) -> str | None:
    """Returns the text as it is on a machine with no variables, or None if it needs one."""
    text = _WITH_DEFAULT.sub(r"\1", text.replace("${containerWorkspaceFolder}", WORKAREA))
    return None if re.search(r"\$[{\w]", text.replace("$$", "")) else text.replace("$$", "$")


def plain_variables(files: ProjectFiles, path: str, written: Data) -> list[tuple[str, str]]:
    """Reads a map, or a list of `NAME=VALUE`. A variable that would come from the host is skipped."""
    pairs = [(name, value.value) for name, value in written.items()]
    for name, equals, value in (item.text.partition("=") for item in written):
        pairs.append((name, value if equals else None))
    values = {name: literal(value) if isinstance(value, str) else None for name, value in pairs}
    if skipped := [shorten(name, 60) for name, value in values.items() if value is None]:
        names = listed(skipped, _MAX_NAMED)
        files.warn(path, f"These variables of {path} were skipped, as they are not plain text: {names}.")
    return [(name, value) for name, value in values.items() if value is not None]


def with_variables(variables: Iterable[tuple[str, str]], path: str, found: SetupPlan) -> SetupPlan:
    """Returns a plan with the variables, except those that an ecosystem has set for its own tools."""
    taken = {each.value[0] for each in found.variables}
    return SetupPlan(variables=tuple(Sourced(pair, path) for pair in variables if pair[0] not in taken))


def name_own_image(files: ProjectFiles, path: str, image: str, builds: bool) -> None:
    """Says how the user can choose the project's own image, which is never pulled or built unasked."""
    if builds:
        advice = (
            "If you trust it, name its Dockerfile as `config.dockerfile` in an environment, and pass --env."
        )
        files.warn(path, f"The image that {path} builds is not used. {advice}")
    elif image:
        reference = image if re.fullmatch(r"\w[\w./:@-]{0,200}", image, re.ASCII) else "REF"
        files.warn(
            path, f"The image that {path} names is not pulled. If you trust it, pass --image {reference}."
        )
