"""Reads a failed script's output, and names the flag that supplies what it lacked."""

import re
import shlex
import sys
from collections.abc import Mapping

from llmfun.environments.catalog import Catalog
from llmfun.sandbox.base import CommandResult
from llmfun.skills.files import SkillFile
from llmfun.skills.known_packages import is_known_to_npm, python_package, system_package
from llmfun.skills.skill import Skill

_EXAMINED = 8000
_USE_SETUP = "With --setup, llmfun installs what the script needs. Or name the package yourself. "
_NO_GUESS = "llmfun does not guess its package, as anyone could have published one of that name. "
_PYTHON_MODULE = re.compile(r"No module named '?([A-Za-z_][\w.]{0,200})", re.ASCII)
_OTHER_VERSION = re.compile(
    r"cannot import name .{1,200} from '([\w.]{1,200})' .*/\.skill-packages-", re.ASCII
)
_TOLD_TO_INSTALL = re.compile(
    r"\bpip3? install (?:-U |--upgrade )?[\"']?(\w[\w.\[\]-]{0,100}[\w\]])", re.ASCII
)
_NODE_PACKAGE = re.compile(
    r"Cannot find (?:module|package) '((?:@[\w.-]{1,99}/)?\w[\w.-]{0,99})['/]", re.ASCII
)
_NAME = r"(?<![\w+./-])([\w+.-]{1,60})"
_NO_PROGRAM = re.compile(
    rf"(?m){_NAME}: (?:command )?not found$|spawn(?:Sync)? {_NAME} ENOENT"
    rf"|^(?:/usr/bin/)?env: .{_NAME}.: No such"
    rf"|in _execute_child\n.*\nFileNotFoundError: .*: '{_NAME}'|{_NAME}: cannot open shared object file",
    re.ASCII,
)
# These may be about a data file, so they count only for a program that is known.
_MAYBE_NO_PROGRAM = re.compile(
    rf"No such file or directory: '{_NAME}'|failed to run command .{_NAME}.:"
    rf"|{_NAME}['`]? (?:is |was )?not (?:installed|found)|Is (poppler) installed",
    re.ASCII,
)
_NO_FILE = re.compile(r"(?i)no such file or directory[:,] (?:open )?'(?:\./)?([^'\n]{1,300})'")


def hint_for(
    result: CommandResult,
    skill: Skill,
    files: Mapping[str, SkillFile],
    catalog: Catalog,
    *,
    setup: bool,
    declares: bool,
) -> str | None:
    """`setup` says whether the run had `--setup`, and `declares` whether the script lists Python packages."""
    if not result.exit_code:
        return None
    output = f"{result.stdout[-_EXAMINED:]}\n{result.stderr[-_EXAMINED:]}"
    return (
        _python_package(output, skill, setup, declares)
        or _other_version(output, skill)
        or _node_package(output, skill, setup)
        or _browser(output, skill)
        or _program(output, skill, setup)
        or catalog.toolchain_hint(result.stderr)
        or _own_file(output, files)
    )


def _python_package(output: str, skill: Skill, setup: bool, declares: bool) -> str | None:
    told = _TOLD_TO_INSTALL.search(output)
    if not (modules := _PYTHON_MODULE.findall(output)):
        return told and f"The script asks for the Python package {told[1]}. {_add(skill, 'with', told[1])}"
    missing = f"The Python module {modules[-1]} is missing."
    top = modules[-1].partition(".")[0]
    if top in sys.stdlib_module_names:
        debian = "tk" if top.endswith("tkinter") else top
        return f"{missing} Debian keeps some of Python apart. {_add(skill, 'packages', f'python3-{debian}')}"
    if package := python_package(modules[-1]):
        cause = "The skill's list of dependencies lacks it. " if declares else _USE_SETUP * (not setup)
        return f"{missing} {cause}{_add(skill, 'with', package)}"
    if told:
        return f"{missing} {_add(skill, 'with', told[1])}"
    return f"{missing} {_NO_GUESS}Find out which is meant. {_add(skill, 'with', 'PACKAGE')}"


def _other_version(output: str, skill: Skill) -> str | None:
    if not (found := _OTHER_VERSION.search(output)):
        return None
    package = python_package(found[1]) or "PACKAGE"
    advice = _add(skill, "with", f"{package}<VERSION")
    return f"The script may have been written for an older version of {package}. {advice}"


def _node_package(output: str, skill: Skill, setup: bool) -> str | None:
    if not (found := _NODE_PACKAGE.search(output)):
        return None
    advice = _add(skill, "with", f"npm:{found[1]}")
    cause = _USE_SETUP * (not setup)
    if setup and not is_known_to_npm(found[1]):
        cause = f"{_NO_GUESS}Check that the registry's is meant. "
    return f"The Node.js package {found[1]} is missing. {cause}{advice}"


def _browser(output: str, skill: Skill) -> str | None:
    if not ("Executable doesn't exist at" in output and "playwright" in output):
        return None
    return (
        "llmfun does not download Playwright's browsers. Use Debian's, by launching with the executable "
        f"path /usr/bin/chromium. {_add(skill, 'packages', 'chromium')}"
    )


def _program(output: str, skill: Skill, setup: bool) -> str | None:
    certain = ["".join(groups) for groups in _NO_PROGRAM.findall(output)]
    possible = [
        "".join(groups).replace("poppler", "pdftoppm") for groups in _MAYBE_NO_PROGRAM.findall(output)
    ]
    for name in (*certain, *possible):
        if name in ("node", "npm", "npx"):
            return f"{name} is missing. Start llmfun with {'' if setup else '--setup or '}--env node."
        if package := system_package(name):
            return f"{name} is missing. {_add(skill, 'packages', package)}"
    if certain:
        return f"{certain[-1]} is missing. Find Debian's package for it. {_add(skill, 'packages', 'NAME')}"
    return None


def _own_file(output: str, files: Mapping[str, SkillFile]) -> str | None:
    if path := next((path for path in _NO_FILE.findall(output) if path in files), None):
        return f"A script starts in the project's root. It finds the skill's own file at $SKILL_DIR/{path}."
    return None


def _add(skill: Skill, key: str, package: str) -> str:
    quoted = shlex.quote(package)
    flag = f"--with {quoted} to `llmfun skills run`" if key == "with" else f"--package {quoted}"
    return f"Add {flag}, or list it in the setting skillDependencies.{skill.name}.{key}."
