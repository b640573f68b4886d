"""Makes a folder look as if a plugin had been installed in it."""

from tests.support.files import write_files


def install_plugin(site, group, modules):
    """`modules` maps each entry point's module to its source, or to None if it is to be missing."""
    entry_points = "".join(f"{name} = {name}\n" for name in modules)
    files = {f"{name}.py": source for name, source in modules.items() if source is not None}
    files["own-1.dist-info/METADATA"] = "Metadata-Version: 2.1\nName: own\nVersion: 1\n"
    files["own-1.dist-info/entry_points.txt"] = f"[{group}]\n{entry_points}"
    write_files(site, files)
    return site
