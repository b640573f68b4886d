"""Puts untrusted text into Markdown, or a JUnit report, so that it shows as it was written, and does nothing.

Forges find mentions, references and links after rendering, so a backslash does not stop them. A code span
does, so each word that could mean something goes into one. Bots read the raw text, so what they obey is also
split by an invisible character. Use the results in Markdown only, never inside an HTML tag or block.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from llmfun.text import printable, revealed

JOINER = "\u2060"  # It has no width, and no pattern takes it for a space or a letter.

# Each match ends where a joiner goes.
_COMMANDS = re.compile(
    r"(?<![a-z0-9])@(?=\w)"  # A mention.
    r"|<(?=!--)"  # An HTML comment, by which `publish` knows its own posts.
    r"|^[^\S\n]*/(?=[a-z][\w-]*(?!\S))"  # A quick action, or a bot's command.
    r"|\bo(?=k\W{1,9}to\W{1,9}test)|tes(?=t\W{1,9}this\W{1,9}please)|\bad(?=d\W{1,9}to\W{1,9}whitelist)"
    r"|\bbor(?=s:? )"  # These phrases make Jenkins run a stranger's code, and bors merge it.
    r"|(?<![a-z])(?:clos|fix|resolv|implement|reopen)(?:e|es|ed|s|ing)?"  # A keyword that closes an issue.
    r"(?=:?\s{1,20}(?:issues?\s{1,20})?(?:\S{0,300}[#!]\d|https?:|\w{1,50}-\d|\[(?:issue|work_item):))",
    re.IGNORECASE | re.MULTILINE | re.ASCII,
)
_SLASH_IN_PROSE = re.compile(r"(?<![^\s`*(\"'])/(?=[A-Za-z][\w-]*+(?!/|\.\w))")
# cmark takes no span of over 80 backticks, and counts only 255 of a fence's.
_LONG_TICKS = re.compile("`{32}(?=`)")
_ACTIVE = re.compile(
    r"[*<\]`|~{}]|^[!(]{0,2}\[|\\(?!\w)|(?<![^\W_])_|_(?![^\W_])"  # Markup. Every link needs a `]`.
    r"|[@#$]|[%&][\w\"#]|!\d"  # References, entities and mathematics.
    r"|:[\w/+-]|www\.|\w\.[^\W\d]{2}|//"  # Emoji, which can be images, and addresses.
    r"|(?:[A-Z][A-Z0-9_]|[Gg][Hh])-\d|(?<![0-9A-Za-z])(?=[a-fA-F]{0,63}\d)[0-9a-fA-F]{7}"  # Issues, commits.
)
_BLOCK_MARK = re.compile(r"[-+=>:;/]|\d+[.)]$")
_PIECE = re.compile(
    r"(?<!`)(?P<ticks>`{1,3})(?!`)(?P<code>.{1,500}?)(?<!`)(?P=ticks)(?!`)"
    r"|(?<!\S)(?P<stars>\*\*?)(?P<stressed>[\w`][^*|]{0,200})(?<=\S)(?P=stars)(?=[.,:;]?(?!\S))"
    r"|(?<!\S)\[(?P<label>\w[\w ,'-]{0,200})\]\((?P<target>[^\s()`|]{1,500})\)(?=[.,:;]?(?!\S))"
    r"|[^\s`]+|`+|\s+"
)
_ITEM = re.compile(r" *(?:[-*+]|\d{1,3}[.)]) (?= *\S)")
_QUOTE = re.compile(">(?: (?!>)|$)")  # One level only.
_HEADING = re.compile(r"#{1,6} +(?=\S)")
_FENCE = re.compile(r"(?P<indent> *)(?P<fence>`{3,}+(?!.*`)|~{3,}+) *(?P<language>\S*)")
# Other names can make a forge draw a diagram, or offer the block as a commit.
_LANGUAGES = re.compile(
    "bash|c|console|cpp|csharp|css|diff|dockerfile|go|html|ini|java|javascript|js|json|kotlin|php|py|python"
    "|rb|rs|ruby|rust|sh|shell|sql|swift|text|toml|ts|typescript|xml|yaml|yml"
)


def inline(text: str, *, exact: bool = False) -> str:
    """Returns text for a heading, a table's cell or a part of a sentence. Put spaces around it.

    With `exact`, here and below, nothing is split for bots. That suits a file that people copy code from.
    """
    return _split_for_bots(_line(_words(revealed(text)), in_cell=True), exact)


def paragraphs(text: str, *, exact: bool = False) -> str:
    """Returns prose as whole blocks. Its lists, emphasis, code spans and code blocks stay what they are."""
    return "\n\n".join(_blocks(revealed(text).split("\n"), exact))


def quoted(text: str, *, exact: bool = False) -> str:
    """Returns prose as a block quote."""
    lines = paragraphs(text, exact=exact).split("\n")
    return "\n".join(f"> {line}" if line else ">" for line in lines)


def code(text: str, *, exact: bool = False) -> str:
    """Returns a code span, on one line. Put spaces or punctuation around it."""
    return _span(_disarmed(re.sub("[\n\t]", " ", revealed(text)), exact), in_cell=True).strip()


def code_block(text: str, language: str = "", *, exact: bool = False) -> str:
    """Returns a fenced block that the text cannot close. `language` must be trusted."""
    body = _disarmed(revealed(text), exact).removesuffix("\n")
    fence = _ticks(body, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def known_language(name: str) -> str:
    """Returns a language's name or a file's extension if it only colours a block, or else an empty string."""
    return name if _LANGUAGES.fullmatch(name) else ""


def is_kept_exactly(text: str) -> bool:
    """Returns True if `code_block` changes no character of the text."""
    return disarmed(text) == text


def disarmed(text: str) -> str:
    """Returns plain text, with its lines kept, in which no bot finds a command."""
    return _disarmed(revealed(text), exact=False)


def plain(text: str) -> str:
    """Returns one line for where a forge finds references but reads no Markdown, such as a title."""
    line = _split_for_bots(_words(revealed(text)), exact=False)
    marks = r"[@#!~%&$](?=[\w\"])|:(?=[\w/+-])|(?<=www)(?=\.)|-(?=\d)|\[(?=\S)|<(?=\w)"
    return re.sub(marks, rf"\g<0>{JOINER}", line)


def _disarmed(text: str, exact: bool) -> str:
    text = _LONG_TICKS.sub(rf"\g<0>{JOINER}", text)
    return text if exact else _COMMANDS.sub(rf"\g<0>{JOINER}", text)


def _words(text: str) -> str:
    return " ".join(text.split())


def _split_for_bots(line: str, exact: bool) -> str:
    """Takes a finished line, since spans that were joined can spell what the text did not."""
    return line if exact else _SLASH_IN_PROSE.sub(rf"/{JOINER}", _COMMANDS.sub(rf"\g<0>{JOINER}", line))


def _blocks(lines: list[str], exact: bool) -> Iterator[str]:
    prose: list[str] = []
    rest = iter(lines)
    for line in rest:
        if opening := _FENCE.match(line):
            yield from _prose_blocks(prose, exact)
            yield _fenced(opening, rest, exact)
            prose = []
        else:
            prose.append(line)
    yield from _prose_blocks(prose, exact)


def _fenced(opening: re.Match[str], rest: Iterator[str], exact: bool) -> str:
    """Takes a block's lines from `rest`, up to its closing fence or the end."""
    closing = re.compile(rf"\s*{opening['fence']}{opening['fence'][0]}*\s*")
    lines = takewhile(lambda line: not closing.fullmatch(line), rest)
    body = "\n".join(line.removeprefix(opening["indent"]) for line in lines)
    return code_block(body, known_language(opening["language"]), exact=exact)


def _prose_blocks(lines: list[str], exact: bool) -> Iterator[str]:
    for is_blank, group in groupby(lines, lambda line: not line.strip()):
        if is_blank:
            continue
        block = list(group)
        is_indented = all(line.startswith(("    ", "\t")) for line in block) and not _ITEM.match(block[0])
        if is_indented or all(line.startswith("|") for line in block):  # Code or a table.
            yield code_block("\n".join(block), exact=exact)
        elif all(_QUOTE.match(line) for line in block):
            yield quoted("\n".join(line[2:] for line in block), exact=exact)
        else:
            shown = (_prose_line(line, is_first=not number) for number, line in enumerate(block))
            yield _split_for_bots("\n".join(shown), exact)


def _prose_line(line: str, is_first: bool) -> str:
    if heading := _HEADING.match(line):  # As a heading, it could pass for a part of the page around it.
        return f"**{_line(_words(line[heading.end() :]))}**"
    mark = item[0] if (item := _ITEM.match(line)) else ""
    return (mark.lstrip() if is_first else mark) + _line(_words(line[len(mark) :]))


def _line(text: str, *, in_cell: bool = False) -> str:
    """Puts each word that could mean something into a code span. Spans that would touch become one."""
    pieces = [piece for match in _PIECE.finditer(text) for piece in _pieces(match)]
    return "".join(
        _span("".join(part for part, _ in run), in_cell) if is_code else "".join(part for part, _ in run)
        for is_code, run in groupby(filter(lambda piece: piece[0], pieces), lambda piece: piece[1])
    )


def _pieces(match: re.Match[str]) -> list[tuple[str, bool]]:
    """Returns a word's parts, and whether each is code. A sentence's punctuation stays outside."""
    word = match[0]
    if (inner := match["code"]) and inner.strip():
        return [(inner[1:-1] if inner[0] == inner[-1] == " " else inner, True)]
    if stars := match["stars"]:
        return [(f"{stars}{_line(match['stressed'])}{stars}", False)]
    if match["label"]:  # A link becomes its words, and then its target for all to see.
        return [(f"{_line(match['label'].rstrip())} ({_span(match['target'], in_cell=False)})", False)]
    if not match.start() and _BLOCK_MARK.match(word):
        return [(word, True)]
    if not _ACTIVE.search(word) or (word == "<" and match.string.startswith(" ", match.end())):
        return [(word, False)]
    start = len(word) - len(word.lstrip("(\"'"))
    end = len(word.rstrip(".,;:!?\"'" if "(" in word[start:] else ".,;:!?\"')"))
    return [(word[:start], False), (word[start:end], True), (word[end:], False)]


def _span(text: str, in_cell: bool) -> str:
    if in_cell and "|" in text:  # A table ends its cell there, even inside a span.
        return "\\|".join(_span(part, in_cell) for part in text.split("|"))
    if not text.strip():
        return text
    text = _LONG_TICKS.sub(rf"\g<0>{JOINER}", text)
    ticks, pad = _ticks(text, 1), " " * (text[0] == "`" or text[-1] == "`" or text[0] == text[-1] == " ")
    return f"{ticks}{pad}{text}{pad}{ticks}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def junit_text(text: str) -> str:
    """Spells out the characters that XML forbids, any of which makes a CI system drop the whole report.

    It also splits the mark with which Jenkins and GitLab are told to attach a file to a report.
    """
    text = re.sub(r"\[\[(?=ATTACHMENT)", rf"\g<0>{JOINER}", printable(text), flags=re.IGNORECASE)
    return text.replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
