"""`agent-env sandbox`."""

from typing import Annotated

import typer

from agent_env.errors import InputError
from agent_env.sandbox.host.image import build_image, image_name

app = typer.Typer(help="Manage the Docker sandbox.", no_args_is_help=True)


@app.command()
def build(
    base: Annotated[str | None, typer.Option(metavar="IMAGE", help="Replaces the CUDA development image.")] = None,
    build_arg: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="TORCH, PIP_INDEX_URL or a proxy. Repeatable.")
    ] = None,
    network: Annotated[str | None, typer.Option(help="The network for the build's downloads, such as host.")] = None,
) -> None:
    """Build the image that submissions run in. Needed again when an upgrade changes the worker."""
    if malformed := [pair for pair in build_arg or () if "=" not in pair]:
        raise InputError(f"--build-arg takes NAME=VALUE, and got {malformed[0]!r}")
    arguments = dict(pair.split("=", 1) for pair in build_arg or ())
    for line in build_image(arguments | ({"BASE": base} if base else {}), network):
        typer.echo(line, err=True)
    typer.echo(f"Built {image_name()}. Prove it with `agent-env doctor --sandbox docker`.")
