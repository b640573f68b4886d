"""`llmfun images`: list the environments' images, and build them ahead of their first use."""

from typing import TYPE_CHECKING, Annotated

import typer

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions
from llmfun.cli.progress import ProgressPrinter
from llmfun.text import printable

if TYPE_CHECKING:
    from llmfun.environments.catalog import Catalog
    from llmfun.environments.environment import Environment
    from llmfun.sandbox.launcher import Backends

app = typer.Typer(help="List and build the images that commands run in.", no_args_is_help=True)


@app.command("list")
@common.command
def list_images(project: ProjectOptions, as_json: AsJson = False) -> None:
    """Show each environment, and whether its image is ready. A star marks this project's default."""
    catalog, backends = _open(project)
    found = [(each, backends[each.backend].find_image(each)) for each in _with_images(catalog)]
    if as_json:
        table = [
            {
                "tag": each.tag,
                "image": str(each.dockerfile or each.image),
                "packages": each.packages,
                "imageId": image,
                "default": each is catalog.default,
                "description": each.description,
            }
            for each, image in found
        ]
        common.print_json(table)
        return
    rows = [("", "TAG", "IMAGE", "STATE", "DESCRIPTION")]
    for each, image in found:
        star = "*" if each is catalog.default else ""
        source = " + ".join([str(each.dockerfile or each.image), *each.packages])
        rows.append((star, each.tag, source, "ready" if image else "on first use", each.description))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))


@app.command()
@common.command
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

    invocation = common.load(project)
    catalog = Catalog.load(invocation.config, invocation.project.root)
    return catalog, Backends(invocation.config, ProgressPrinter())


def _with_images(catalog: "Catalog") -> list["Environment"]:
    return [environment for environment in catalog.all() if environment.image]
