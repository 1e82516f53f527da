"""`agent-env sandbox`."""

import re
from typing import Annotated

import typer

from agent_env.errors import InputError
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.sandbox.host.cuda_releases import choose_release
from agent_env.sandbox.host.gpus import chosen_gpus
from agent_env.sandbox.host.image import build_image, image_name

app = typer.Typer(help="Manage the Docker sandbox.", no_args_is_help=True)


@app.command()
def build(
    cuda: Annotated[
        str | None, typer.Option(metavar="VERSION", help="13.0, 12.8 or 12.6. By default, what suits the driver.")
    ] = None,
    package: Annotated[
        list[str] | None, typer.Option(metavar="REQUIREMENT", help="One that your tasks import, for pip. Repeatable.")
    ] = None,
    language: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Add one of {', '.join(LANGUAGES)}. Repeatable.")
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="IMAGE", help="Replaces the CUDA development image.")] = None,
    build_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="TORCH, TORCH_INDEX_URL, PIP_INDEX_URL or a proxy. Repeatable."),
    ] = None,
    network: Annotated[str | None, typer.Option(help="The network for the build's downloads, such as host.")] = None,
) -> None:
    """Build the image that submissions run in. Needed again when an upgrade changes the worker."""
    if malformed := [pair for pair in build_arg or () if "=" not in pair]:
        raise InputError(f"--build-arg takes NAME=VALUE, and got {malformed[0]!r}")
    if malformed := [each for each in package or () if not re.fullmatch(r"[A-Za-z0-9].*", each)]:
        raise InputError(f"--package takes one requirement, such as scipy==1.16.0, and got {malformed[0]!r}")
    if unknown := [name for name in language or () if name not in LANGUAGES]:
        raise InputError(f"--language takes one of {', '.join(LANGUAGES)}, and got {unknown[0]!r}")
    for_languages = [each for name, spec in LANGUAGES.items() if name in (language or ()) for each in spec.packages[:1]]
    given = dict(pair.split("=", 1) for pair in build_arg or ()) | ({"BASE": base} if base else {})
    # A mode can be changed afterwards, so such a GPU counts. One that is lost has no name.
    gpus = [gpu for gpu in chosen_gpus() if gpu.name]
    release = choose_release(gpus, cuda, given.get("BASE"))
    arguments = release.build_args | {"PACKAGES": "\n".join([*(package or ()), *for_languages])} | given
    machine = f"driver {gpus[0].driver}" if gpus else "a machine with no GPU in sight"
    typer.echo(f"Building on {arguments['BASE']} with {arguments['TORCH']} for CUDA {release}, on {machine}.", err=True)
    for line in build_image(arguments, network):
        typer.echo(line, err=True)
    typer.echo(f"Built {image_name()}. Prove it with `agent-env doctor --sandbox docker`.")
