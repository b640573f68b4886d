"""Tells a command that cannot start from one whose tests fail.

Only the user can supply what the first lacks, so the run stops. In doubt it goes on, as tests may well fail
for want of something that the task is to write.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from llmfun.changes.snapshot import Edits
from llmfun.check.run import CheckRun
from llmfun.check.verdict import Verdict
from llmfun.environments.environment import HOME, in_workarea
from llmfun.environments.languages import TOOLCHAINS
from llmfun.text import printable, shorten, uncoloured
from llmfun.workarea.base import Workarea

if TYPE_CHECKING:
    from llmfun.setup.files import ProjectFiles
    from llmfun.setup.plan import SetupPlan

_MAX_SEARCHED_BYTES = 8 << 20
_CANNOT_RUN = (126, 127)
_MAX_LINE = 500
_NAME = r"[\w.+/@-]+"
_SHELLS_PREFIX = r"\S+: (?:(?:line )?[0-9]+: )?(?:exec: |eval: |failed to run command )?"
_BAD_SYNTAX = r"(?:[Ss]yntax error|unexpected EOF)"
_NO_PROGRAM = (
    rf"^{_SHELLS_PREFIX}['‘]?({_NAME})(?:\\r)?['’]?: "  # noqa: RUF001
    r"(?:(?:[Cc]ommand |cannot execute: required file )?not found"
    r"|No such file or directory|Permission denied)$"
)
# Build tools' own words for a missing program, with its name if they do not give it.
_NO_BUILD_TOOL = (
    (rf"^error: linker `({_NAME})` not found", ""),
    (rf"error: command '({_NAME})' failed: No such file", ""),
    (rf'C compiler "({_NAME})" not found', ""),
    (
        r"No CMAKE_C(?:XX)?_COMPILER could be found|ERROR: Unknown compiler|no acceptable C compiler found",
        "cc",
    ),
    (r"JAVA_HOME is not set and no 'java'", "java"),
)
_NO_PATH = (
    r"^ERROR: (?:file or directory |)not found: (\S+)",  # pytest
    r": can't open file '([^']+)'",
    r"^ImportError: Start directory is not importable: '([^']+)'",
    r"^\S+: [0-9]+: (?:\.: |cd: )?(?:cannot open|can't cd to) ([^\s:]+)",
    r"^\S+: line [0-9]+: cd: (\S+): No such file",
    r"^(?:Could not find|Error: Cannot find module) '([^']+)'",  # Node
    r'^Error: No test files found: "([^"]+)"',  # Mocha
    r"^Pattern: (\S+) - 0 matches",  # Jest
    r"^error: no test target named `([^`]+)`",  # Cargo
    r"^(?:stat|pattern \S+ lstat) ([^\s:]+?)/?: (?:directory not found|no such file)",  # Go
    r"^g?make: \*\*\* No rule to make target '([^']+)'\.  Stop",
    r'^npm (?:ERR!|error) Missing script: "?([^\s"]+)',
    r"^ModuleNotFoundError: No module named '(tests?(?:\.\w+)*)'",  # unittest
)
# unittest and Go report a path that is missing as a failed test.
_NOT_LOADED = rf"{_NO_PATH[-1]}|\[setup failed\]$"
_MISUSE = (
    r"^ERROR: usage: .*\n(.*: error: .*)",  # pytest
    r"^(ERROR: (?:Missing required plugins|Unknown config option|Wrong expression passed to).*)",
    r"^((?:python[0-9.]* -m unittest|manage\.py test)\b.*: error: .*)",
    r"^(error: .*)\n(?:.*\n){1,4}Usage: cargo ",
    r"^(error: (?:no such (?:sub)?command: |could not find `Cargo\.toml`).*)",
    r"^(flag provided but not defined: .*)\n[Uu]sage(?:: go | of \S+\.test:)",
    r"^(error: Unrecognized option: .*|meson(?: test)?: error: .*|ERROR: No such build data file .*)",
    r"^(go \S+: unknown command|go: go\.mod file not found.*|pattern .* does not contain main module.*)",
    r"^(\S*node: bad option: .*|npm (?:ERR!|error) enoent (?:Could not read |ENOENT.*/)package\.json.*)",
    r"^(g?make: (?:\*\*\* No targets specified and no makefile|(?:unrecognized|invalid) option).*)",
    r"^ *(Unrecognized options? .*|CMake Error: Unknown argument.*|Failed to change working directory.*)",
)
_NO_DOWNLOAD = (
    r"^(?:error: (?:failed to (?:get `\S+ as a dependency|download)|no matching package named)"  # Cargo
    r"|npm (?:ERR!|error) (?:code (?:EAI_AGAIN|ENOTFOUND|ECONNREFUSED|ENOTCACHED|E403)|npx canceled)"
    r'|\S+ .*(?:Get "https://\S+/@v/|module lookup disabled)'  # Go
    r"|\[ERROR\] .*(?:could not be resolved|Could not resolve dependencies|Non-resolvable parent POM)"
    r"| *> Could not (?:resolve all|GET)).*"  # Gradle
)
_NO_MODULE = r"^(?:E +)?ModuleNotFoundError: No module named '(\w+)(?:\.[\w.]+)?'$(?!\n\n?During handling)"
_PYTHON_TOOLS = ("pytest", "nose", "nose2", "tox", "nox", "coverage", "mypy", "ruff", "flake8", "pylint")
_PACKAGE_OF = {"yaml": "pyyaml", "pil": "pillow", "bs4": "beautifulsoup4", "attr": "attrs", "cv2": "opencv"}
_PACKAGE_OF |= {"sklearn": "scikit-learn", "rest_framework": "djangorestframework", "google": "protobuf"}
_IF_TO_BE_WRITTEN = "Correct the command. If the task is to write tests or scripts, add --allow-test-changes."
_ADD_SETUP = "To install the project's dependencies, add --setup."


@dataclass(frozen=True)
class _Lack:
    name: str  # As a file or a command would spell it.
    text: str


def what_is_missing(run: CheckRun, command: str, workarea: Workarea) -> str:
    """Returns sentences on what the run on base lacked and how to get it, or "" if the command started.

    It may wait for a lock.
    """
    if run.setup_error and not run.build_failed:
        return run.setup_error
    if run.passed or run.ending != "exited":
        return ""
    failure = _Failure(run, command, workarea)
    lack = next(failure.lacking_tools(), None)
    return lack.text if lack else failure.wrong_command()


def missing_further_on(verdict: Verdict, workarea: Workarea) -> str:
    """As `what_is_missing`, for a patch that got further than base. What the edits ask for is their fault."""
    run, edits = verdict.deciding_run, verdict.edits
    if verdict.before.passed or run.passed or (run.setup_error and not run.build_failed):
        return ""
    lacks = _Failure(run, verdict.command, workarea).lacking_tools()
    return next((lack.text for lack in lacks if lack.name and not _touch(edits, lack.name, workarea)), "")


def _touch(edits: Edits, name: str, workarea: Workarea) -> bool:
    """Returns True if the edits add or remove a mention of the name."""
    blobs, word = workarea.changes.blobs, re.compile(rb"(?<![\w-])%s(?![\w-])" % re.escape(name.encode()))
    for path, edit in edits.items():
        old, new = (
            len(word.findall(blobs.read(entry.digest)))
            if entry and blobs.size(entry.digest) <= _MAX_SEARCHED_BYTES
            else 0
            for entry in (edit.old, edit.new)
        )
        if old != new or name in path.split("/"):
            return True
    return False


class _Failure:
    def __init__(self, run: CheckRun, command: str, workarea: Workarea) -> None:
        self._run, self._command, self._workarea = run, command, workarea
        self._output = "\n".join(line[:_MAX_LINE].rstrip() for line in run.output.split("\n"))
        self._output = uncoloured(self._output)
        self._may_write_tests = workarea.changes.config.agent.allow_test_changes
        plan = workarea.provisioner.plan if workarea.provisioner else None
        self._has_setup = bool(plan and (plan.inputs or plan.tests or plan.build))

    def lacking_tools(self) -> Iterator[_Lack]:
        """Yields the programs and dependencies that the environment lacks."""
        if program := self._program():
            yield _Lack(program, f"{program} is not installed. {self._how_to_get(program)}")
        for module in self._all(r"^\S*python[0-9.]*: No module named (\w+)$"):
            if (module in _PYTHON_TOOLS or self._source_of(module)) and not self._run.report.failures:
                advice = f'Install it with --setup-command "python3 -m pip install {module}".'
                advice = _ADD_SETUP if self._setup_would_help else advice
                yield _Lack(module, f"The Python module {module} is not installed. {advice}")
        if self._has_setup:
            return
        modules = self._all(_NO_MODULE)
        modules += self._all(r"^[\w \[\]:#]*Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)")
        for module in modules:
            if source := self._source_of(module):
                yield _Lack(module, f"{module}, from {source}, is not installed. {_ADD_SETUP}")
        if not self._tests_ran and (lines := self._all(_NO_DOWNLOAD)) and self._setup_would_help:
            yield _Lack("", f"Its dependencies cannot be fetched: {_quoted(lines[0])} {_ADD_SETUP}")

    def wrong_command(self) -> str:
        """Returns what is wrong with the command itself, or ""."""
        if self._run.report.failures and not self._all(_NOT_LOADED):
            return ""
        shell = re.escape(posixpath.basename(self._workarea.current.shell[0]))
        is_make = self._all(r"^g?make")  # Then the syntax is a Makefile's, which the task may be to fix.
        if not is_make and (
            lines := self._all(rf"^(?:\S*/)?{shell}: (?:[0-9]+|-c: line [0-9]+): ({_BAD_SYNTAX}.*)")
        ):
            return f"The shell cannot read it: {_quoted(lines[0])} Check its quotes and brackets."
        if lines := self._all(*_MISUSE):
            plugin = "error: unrecognized arguments" in lines[0] or "ERROR: " in lines[0]
            advice = " If that is for a plugin, add --setup." * (plugin and self._setup_would_help)
            return f"The runner says: {_quoted(lines[0])} Correct the command.{advice}"
        scripts = [name for name in self._all(_NO_PROGRAM) if self._run.exit_code in _CANNOT_RUN]
        for path in filter(self._is_in_command, map(in_workarea, scripts)):
            if path in self._files:
                return (
                    f"{path} cannot be run. It must be executable, with LF line ends. Its first line must "
                    f"name a program that is installed. Or name that program yourself, as in `sh {path}`."
                )
        if self._may_write_tests:
            return ""
        for path in filter(self._is_in_command, map(in_workarea, (*scripts, *self._all(*_NO_PATH)))):
            return f"The project has no {shorten(printable(path), 200)!r}. {_IF_TO_BE_WRITTEN}"
        is_empty = self._run.exit_code == 5 and self._all(r"^=* ?(?:no tests ran|[0-9]+ deselected) in ")
        if is_empty and not self._tests_ran and "doctest" not in self._command:
            return f"It finds no tests. {_IF_TO_BE_WRITTEN}"
        return ""

    def _program(self) -> str:
        """Returns a program whose absence ended the command, as against one that a test or a build tried."""
        if self._run.report.failures:
            return ""
        for pattern, name in _NO_BUILD_TOOL:
            if tools := self._all(pattern):
                return name or posixpath.basename(tools[0])
        last_line = self._output.rpartition("\n")[2]
        is_fatal = self._run.exit_code in _CANNOT_RUN or self._all(r"^g?make.*\] Error 127$")
        for found in reversed(list(re.finditer(_NO_PROGRAM, self._output, re.M))):
            name = found[1]
            if "/" in name and not name.startswith(("/usr/", "/bin/", "/opt/", f"{HOME}/")):
                return ""
            name = posixpath.basename(name)
            is_known = any(name in chain.programs.split() for chain in TOOLCHAINS)
            if name not in self._files and "." not in name.strip("0123456789.") and "denied" not in found[0]:
                return (
                    name if is_fatal or (is_known and found[0] == last_line and not self._tests_ran) else ""
                )
        return ""

    def _how_to_get(self, program: str) -> str:
        if not self._workarea.current.is_confined:
            return "Install it on this machine."
        chain = next((each for each in TOOLCHAINS if program in each.programs.split()), None)
        if not chain:
            flags = f"{'--setup, ' * self._setup_would_help}--package NAME or --setup-command CMD"
            return f"Check the spelling, or get it with {flags}."
        plan, tag = self._unused_plan, chain.environment
        planned = plan and (
            *(each.value for each in plan.environments),
            *(each.value.name for each in plan.toolchains),
        )
        is_offered = tag in {each.tag for each in self._workarea.catalog.all()} - {self._workarea.current.tag}
        flags = (
            f"{'--setup, ' * (tag in (planned or ()))}{f'--env {tag}' if is_offered else '--package NAME'}"
        )
        return f"Get it with {flags} or --image {chain.image}."

    def _source_of(self, module: str) -> str:
        """Returns the manifest that names a module's package, or "". The project's own package counts."""
        package = self._files.json("package.json")
        if module in package["dependencies"] or module in package["devDependencies"]:
            return "package.json"
        if f"src/{module}/__init__.py" in self._files:
            return self._files.first("pyproject.toml", "setup.cfg", "setup.py")
        name = _PACKAGE_OF.get(module.lower(), module.lower().replace("_", "-"))
        spelling = rf"(?:py|python-|django-)?{re.escape(name)}(?:-?py|-python|-binary)?"
        return next(
            (path for each, path in self._python_packages.items() if re.fullmatch(spelling, each)), ""
        )

    def _all(self, *patterns: str) -> list[str]:
        """Returns the first few different matches in the output."""
        found = (each for pattern in patterns for each in re.findall(pattern, self._output, re.M))
        return list(dict.fromkeys(found))[:20]

    def _is_in_command(self, path: str) -> bool:
        word = rf"(?<![\w.-]){re.escape(path)}(?![\w-])"
        return bool(re.search(word, self._command))

    @property
    def _tests_ran(self) -> bool:
        return bool(self._run.report.ran or self._run.report.failures)

    @cached_property
    def _files(self) -> "ProjectFiles":
        from llmfun.workarea.project_files import base_files

        return base_files(self._workarea.origin)

    @cached_property
    def _python_packages(self) -> dict[str, str]:
        from llmfun.setup.ecosystems.python.additions import declared
        from llmfun.setup.ecosystems.python.manifest import name_of

        return {name_of(line): path for line, path in declared(self._files).named.items()}

    @cached_property
    def _unused_plan(self) -> "SetupPlan | None":
        """What `--setup` would do, if it was left out."""
        from llmfun.setup.resolve import detected_plan

        return (
            None if self._has_setup or not self._workarea.current.is_confined else detected_plan(self._files)
        )

    @property
    def _setup_would_help(self) -> bool:
        return bool(self._unused_plan and (self._unused_plan.install or self._unused_plan.toolchains))


def _quoted(line: str) -> str:
    return f"`{shorten(printable(line), 200)}`."
