"""Writes a test's files."""


def write_files(root, files):
    """Writes text or bytes in place, so a file that is there keeps its mode. `write_tree` replaces it."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
