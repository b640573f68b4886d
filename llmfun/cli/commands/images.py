"""`llmfun images`: list the environments' images, and build them ahead of their first use."""

from typing import TYPE_CHECKING, Annotated

import typer

from llmfun.cli.common import load, print_json
from llmfun.cli.options import Json, ProjectOptions, grouped
from llmfun.cli.render import ProgressPrinter
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.environments.catalog import Catalog
    from llmfun.environments.environment import Environment
    from llmfun.sandbox.launcher import Backends

app = typer.Typer(help="List and build the images that commands run in.", no_args_is_help=True)


@app.command("list")
@grouped
def list_images(project: ProjectOptions, as_json: Json = False) -> None:
    """Show each environment, and whether its image is ready. A star marks this project's default."""
    catalog, backends = _open(project)
    found = [(each, backends[each.backend].find_image(each)) for each in _with_images(catalog)]
    if as_json:
        return print_json([_as_json(each, image, catalog) for each, image in found])
    rows = [("", "TAG", "IMAGE", "STATE", "DESCRIPTION")]
    for each, image in found:
        star = "*" if each is catalog.default else ""
        source = " + ".join([str(each.dockerfile or each.image), *each.packages])
        rows.append((star, each.tag, source, "ready" if image else "on first use", each.description))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
    return None


@app.command()
@grouped
def build(
    project: ProjectOptions,
    tags: Annotated[
        list[str] | None, typer.Argument(metavar="[TAG]...", help="Environments. Default: this project's.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every environment.")] = False,
) -> None:
    """Build or pull images now. One that is up to date is left alone."""
    catalog, backends = _open(project)
    chosen = _with_images(catalog) if everything else [catalog.get(tag) for tag in tags or [""]]
    for environment in chosen:
        print(f"{environment.tag} {backends[environment.backend].ensure_image(environment)}")


def _open(project: ProjectOptions) -> tuple["Catalog", "Backends"]:
    from llmfun.environments.catalog import Catalog
    from llmfun.sandbox.launcher import Backends

    invocation = load(project)
    catalog = Catalog.load(invocation.config, invocation.project.root)
    return catalog, Backends(invocation.config, ProgressPrinter())


def _with_images(catalog: "Catalog") -> list["Environment"]:
    return [environment for environment in catalog.all() if environment.image]


def _as_json(environment: "Environment", image: str | None, catalog: "Catalog") -> dict[str, object]:
    return {
        "tag": environment.tag,
        "image": str(environment.dockerfile or environment.image),
        "packages": environment.packages,
        "imageId": image,
        "default": environment is catalog.default,
        "description": environment.description,
    }
