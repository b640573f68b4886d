"""Projects for setup's detection to read, with no folder behind them."""

from textwrap import dedent

from llmfun.setup.files import ProjectFiles


def files_of(tree):
    """Values are bytes, or text that may be indented."""
    data = {path: dedent(each).encode() if isinstance(each, str) else each for path, each in tree.items()}
    return ProjectFiles(data, data.__getitem__)
