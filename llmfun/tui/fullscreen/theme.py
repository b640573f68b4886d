"""The colours. Painters name terminal colours, so that the REPL follows the user's; here they get values."""

from rich.color import Color
from rich.terminal_theme import TerminalTheme
from textual.theme import Theme

_BACKGROUND, _TEXT = "#16181d", "#d5d8de"
_RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN = (
    "#f0717a",
    "#98c379",
    "#e5c07b",
    "#6cb0f5",
    "#c98be0",
    "#5fc2cc",
)
_HUES = (_RED, _GREEN, _YELLOW, _BLUE, _MAGENTA, _CYAN)

THEME = Theme(
    name="llmfun",
    primary=_BLUE,
    secondary=_CYAN,
    accent=_MAGENTA,
    warning=_YELLOW,
    error=_RED,
    success=_GREEN,
    foreground=_TEXT,
    background=_BACKGROUND,
    surface="#1d2027",
    panel="#2b303b",
)


def _rgb(colour: str) -> tuple[int, int, int]:
    return Color.parse(colour).get_truecolor()


PALETTE = TerminalTheme(
    _rgb(_BACKGROUND),
    _rgb(_TEXT),
    [_rgb(colour) for colour in (_BACKGROUND, *_HUES, _TEXT)],
    [_rgb(colour) for colour in ("#5c6370", *_HUES, "#ffffff")],
)
