"""Writes skills for tests."""


def write_skill(folder, description="Does a thing.", *, header="", body="Do it.", files=None):
    """A file whose text starts with #! is made executable."""
    front = f"---\nname: {folder.name}\ndescription: {description}\n{header}\n---\n{body}\n"
    for name, text in {"SKILL.md": front, **(files or {})}.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return folder
