"""Says which built-in skills have nothing to offer a project, so that its prompt can leave them out."""

from collections.abc import Collection

# The endings of the paths that each skill is for. A skill that is not named here suits any project.
_FOR_FILES = {
    "dlang": (".d", "dub.json", "dub.sdl"),
    "python": (".py", "pyproject.toml"),
    "llmfun-self-improve": ("llmfun_worker/bootstrap.py",),
}


def unsuited_built_ins(paths: Collection[str] | None, *, has_index: bool, has_memory: bool) -> set[str]:
    """If the project's paths are not known, a skill for any language may suit it."""
    suits = {
        name: paths is None or any(path.endswith(ends) for path in paths) for name, ends in _FOR_FILES.items()
    }
    suits |= {"knowledge-retrieval": has_index, "llmfun-memory": has_memory}
    return {name for name, is_suited in suits.items() if not is_suited}
