"""Puts back the parts of a Makefile or a CMakeLists.txt that build and run tests, and keeps the rest.

Those parts often list the sources too, so they take over the patch's source files and compiler flags.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from llmfun.changes.diffing.lines import compare

_ABOUT_TESTS = re.compile(r"(?<![a-z])(?:py|c|g|unit|run)?(?:test|(?:check|spec)s?\b)|ndebug", re.IGNORECASE)
_BUILD_WORD = re.compile(
    r"[\w./${}()+-]+\.(?:[cho]|cc|[ch]pp|cxx|a|s|S)|\d+\.\d+\.\d+"
    r"|-(?:[lLIWfg]|O[\ds]|std=|pthread|D[A-Z_]+(?:=\d+)?$)[\w./=+,-]*"
)
_VARIABLE = re.compile(r"\$[({](\w+)")
_ASSIGNMENT = re.compile(r"((?:(?:export|override) +)*+)([\w.-]++)[ \t]*+(?:[:?+!]|::)?=(.*)", re.DOTALL)
_RULE = re.compile(r"([^:=#\t][^:=#]*+):(?!=)")
_CONDITIONAL = re.compile(r" *+(?:ifn?eq|ifn?def|else|endif)\b")
# These change how every recipe runs, or whether it does.
_MAKE_SETTINGS = {"SHELL", ".SHELLFLAGS", "MAKEFLAGS", "PATH", ".RECIPEPREFIX", ".DEFAULT_GOAL"}
_MAKE_SPECIALS = {".IGNORE", ".ONESHELL", ".DEFAULT", "%"}
_BUILD_GOALS = {"all", "build", "install", "clean"}
_CMAKE_TOKEN = re.compile(r'#[^\n]*+|"(?:[^"\\]++|\\.)*+"?|[()]|[^#"()]++', re.DOTALL)
_CMAKE_CONTROL = re.compile(r"(?:end)?(?:if|else|elseif|foreach|while|function|macro)\b")
_COMPILES = re.compile(r"\t@?(?:\$[({](?:CC|CXX)[)}]|g?cc|[gc]\+\+|clang) ")


class _Statement(NamedTuple):
    key: str  # What it defines, by which the two versions are lined up.
    lines: list[str]

    @property
    def code(self) -> str:
        return re.sub(r"(?m)(?:^|(?<=\s))#.*", "", "".join(self.lines))


def make_recipes(makefile: str, goals: Collection[str]) -> str:
    """Returns the commands of the goals and of what they depend on, as a shell script."""
    statements = list(_make_statements(makefile))
    values = {found[2]: found[3].strip() for each in statements if (found := _ASSIGNMENT.match(each.code))}
    values["MAKE"] = "make"
    lines = (line for rule in _rules_for(statements, goals) for line in rule.lines[1:])
    script = "".join(line.lstrip("\t@+-") for line in lines)
    return re.sub(r"\$[({](\w+)[)}]", lambda use: values.get(use[1], use[0])[:200], script[:50_000])


def makefile_with_tests_of(old: str, new: str, goals: Collection[str]) -> str:
    before, after = list(_make_statements(old)), list(_make_statements(new))
    # A goal such as `lint` or `ci` is the check itself, as are the steps of it that make no file.
    phony = {word for each in before if each.key == ".PHONY:" for word in each.code.split()}
    steps = _rules_for(before, set(goals) - _BUILD_GOALS if goals else ())
    targets = {name for rule in steps for name in _targets(rule) if name in phony or name in goals}
    targets = (targets - _BUILD_GOALS) | _MAKE_SPECIALS

    def runs_tests(each: _Statement) -> bool:
        return bool(_ABOUT_TESTS.search(each.code) or targets.intersection(_targets(each)))

    uses: dict[str, list[str]] = {}
    for each in before:
        uses.setdefault("=" if runs_tests(each) else each.key, []).extend(_VARIABLE.findall(each.code))
    variables = _closure(["", *_MAKE_SETTINGS], lambda name: uses.get(f"{name}=", ())) - {""}
    assigned = [found for each in after if (found := _ASSIGNMENT.match(each.code))]
    other = {found[2] for found in assigned if not _only_builds(found[3])}
    lists = {f"$({found[2]})" for found in assigned if found[2] not in other}

    def is_protected(each: _Statement) -> bool:
        is_setting = each.key[:-1] in variables or re.match(
            r"export\b|-?include (?!.*(?:\.d\b|DEP))", each.code
        )
        return not _CONDITIONAL.match(each.key) and bool(is_setting or runs_tests(each))

    def may_be_added(each: _Statement) -> bool:
        found = _ASSIGNMENT.match(each.code)
        return bool(found and "+=" in each.code and found[3].strip() and _only_builds(found[3]))

    return _merge(before, after, is_protected, may_be_added, lambda _, word: word in lists or _builds(word))


def cmake_with_tests_of(old: str, new: str) -> str:
    def is_protected(each: _Statement) -> bool:
        return not _CMAKE_CONTROL.match(each.key) and bool(_ABOUT_TESTS.search(each.code))

    def builds(key: str, word: str) -> bool:
        links = key.startswith(("target_link_libraries", "target_include_directories"))
        return _builds(word) or (links and not _ABOUT_TESTS.search(word) and word != key.partition(" ")[0])

    before, after = list(_cmake_statements(old)), list(_cmake_statements(new))
    known = {each.key.partition(" ")[2] for each in before}

    def may_be_added(each: _Statement) -> bool:
        command, _, target = each.key.partition(" ")
        return command in ("target_link_libraries", "target_sources") and target in known

    return _merge(before, after, is_protected, may_be_added, builds)


def _merge(
    before: list[_Statement],
    after: list[_Statement],
    is_protected: Callable[[_Statement], bool],
    may_be_added: Callable[[_Statement], bool],
    builds: Callable[[str, str], bool],
) -> str:
    lines: list[str] = []
    for old, new in _aligned([each.key for each in before], [each.key for each in after], pair=False):
        if old is None:
            assert new is not None
            lines += after[new].lines if may_be_added(after[new]) or not is_protected(after[new]) else []
        elif new is None:
            lines += before[old].lines if is_protected(before[old]) and not may_be_added(before[old]) else []
        elif before[old].code != after[new].code and (is_protected(before[old]) or is_protected(after[new])):
            lines += _merge_lines(before[old], after[new], builds)
        else:
            lines += after[new].lines
    return "".join(lines)


def _merge_lines(old: _Statement, new: _Statement, builds: Callable[[str, str], bool]) -> Iterator[str]:
    def fixed_part(line: str) -> str:
        return " ".join(word for word in _words(line) if word.strip() and not builds(old.key, word.strip()))

    for left, right in _aligned([*map(fixed_part, old.lines)], [*map(fixed_part, new.lines)], pair=True):
        if left is None:
            assert right is not None
            if _COMPILES.match(line := new.lines[right]) and not _ABOUT_TESTS.search(line):
                yield line
        elif right is None or (left and not _COMPILES.match(old.lines[left])):
            yield old.lines[left]
        elif fixed_part(old.lines[left]) == fixed_part(new.lines[right]):
            yield new.lines[right]
        else:
            yield "".join(_merge_words(old.lines[left], new.lines[right], lambda word: builds(old.key, word)))


def _merge_words(old: str, new: str, builds: Callable[[str], bool]) -> Iterator[str]:
    ours, theirs = _words(old.rstrip()), _words(new.rstrip())
    pairs = list(_aligned([word.strip() for word in ours], [word.strip() for word in theirs], pair=False))
    # If the command itself is another one, its arguments mean nothing to the old one.
    same_start = bool(pairs) and pairs[0] == (0, 0)
    for left, right in pairs:
        if left is not None and (right is not None or not same_start or not builds(ours[left].strip())):
            yield ours[left]
        elif left is None and right is not None and same_start and builds(theirs[right].strip()):
            yield f" {theirs[right].strip()}"
    yield old[len(old.rstrip()) :]


def _aligned(
    old: Sequence[str], new: Sequence[str], *, pair: bool
) -> Iterator[tuple[int | None, int | None]]:
    """Yields the indexes of equal items together, and the others alone. `pair` also joins replaced ones."""
    left = right = 0
    for change in compare(*([f"{item!a}\n".encode() for item in side] for side in (old, new))):
        paired = min(change.end - change.start, change.new_end - change.new_start) if pair else 0
        yield from zip(
            range(left, change.start + paired), range(right, change.new_start + paired), strict=True
        )
        yield from ((index, None) for index in range(change.start + paired, change.end))
        yield from ((None, index) for index in range(change.new_start + paired, change.new_end))
        left, right = change.end, change.new_end
    yield from zip(range(left, len(old)), range(right, len(new)), strict=True)


def _words(line: str) -> list[str]:
    """Splits a line into words that each keep the space before them. A CMake command's brackets are words."""
    return re.findall(r"(?:\s|\\\r?\n)*+(?:(?:\$\([^()\s]*+\)|[^\s();])++|[();])|(?:\s|\\\r?\n)++", line)


def _builds(word: str) -> bool:
    word = word.lstrip("\\").strip()
    return bool(_BUILD_WORD.fullmatch(word[:300])) and not _ABOUT_TESTS.search(word)


def _only_builds(value: str) -> bool:
    return all(_builds(word) for word in value.split() if word != "\\")


def _make_statements(text: str) -> Iterator[_Statement]:
    """Yields each rule with its recipe, and each other line. Continued lines count as one."""
    lines = re.findall(r"(?:[^\\\n]++|\\\r?\n|\\.?)*+\n?", text.removesuffix("\n") + "\n")[:-1]
    in_recipe = [False] * (len(lines) + 1)  # A conditional or a comment is, if a command follows it.
    for index, line in reversed(list(enumerate(lines))):
        is_between = not line.strip() or line.startswith("#") or _CONDITIONAL.match(line)
        in_recipe[index] = in_recipe[index + 1] if is_between else line.startswith("\t")
    current, depth = _Statement("", []), 0
    for line, continues in zip(lines, in_recipe, strict=False):
        if current.key.endswith(":") and (continues or (depth > 0 and _CONDITIONAL.match(line))):
            depth += line.lstrip(" ").startswith("if") - line.lstrip(" ").startswith("endif")
            current.lines.append(line)
            continue
        yield current
        assignment, rule = _ASSIGNMENT.match(line.lstrip()), _RULE.match(line)
        key = (
            f"{assignment[2]}="
            if assignment
            else f"{' '.join(rule[1].split())}:"
            if rule
            else f"{line.strip()} "
        )
        current, depth = _Statement(key, [line]), 0
    yield current


def _targets(statement: _Statement) -> list[str]:
    return statement.key[:-1].split() if statement.key.endswith(":") else []


def _rules_for(statements: list[_Statement], goals: Collection[str]) -> list[_Statement]:
    rules: dict[str, list[int]] = {}
    for index, each in enumerate(statements):
        for target in _targets(each):
            rules.setdefault(target, []).append(index)
    first = [target for target in rules if not target.startswith(".")][:1]
    seen: set[int] = set()

    def needs(target: str) -> Iterator[str]:
        for index in set(rules.get(target, ())) - seen:
            seen.add(index)
            yield from statements[index].lines[0].partition(":")[2].split()

    _closure(goals or first, needs)
    return [statements[index] for index in sorted(seen)]


def _closure(start: Collection[str], following: Callable[[str], Iterable[str]]) -> set[str]:
    found, waiting = set(start), list(start)
    while waiting:
        new = set(following(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def _cmake_statements(text: str) -> Iterator[_Statement]:
    """Yields each command as one line, with the comments before it."""
    start = depth = 0
    for token in _CMAKE_TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == ")" and depth <= 0:
            command = _Statement("", [text[start : token.end()]])
            name, _, arguments = command.code.partition("(")
            first = [word for word in arguments.rstrip(")").split() if word != "NAME"][:1]
            yield _Statement(" ".join([name.strip().lower(), *first]), command.lines)
            start, depth = token.end(), 0
    yield _Statement("", [text[start:]])
