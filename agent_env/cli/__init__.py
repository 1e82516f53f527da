"""The `agent-env` command."""

import importlib
import logging
import sys
from contextlib import suppress
from typing import Annotated

import typer

from agent_env.cli.common import Exit, print_json
from agent_env.errors import AgentEnvError, InputError
from agent_env.version import VERSION

# Each is a module here, with a function of its name, or an `app` of subcommands.
COMMANDS = (
    "score",
    "rollout",
    "rescore",
    "report",
    "export",
    "recheck",
    "extract",
    "serve",
    "mcp",
    "tasks",
    "doctor",
    "sandbox",
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"agent-env {VERSION}")
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Score GPU kernels that language models write."""


def _app_for(arguments: list[str]) -> typer.Typer:
    """With only the command that is asked for, since importing them all would double the time to start."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_root)
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(getattr(module, name))
    return app


class _ToStandardError(logging.Handler):
    """Looks the stream up each time, since a spinner or a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        # Ctrl-C ends a `tee` too, and a server must still drain.
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    log = logging.getLogger("agent_env")
    log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    try:
        _app_for(sys.argv[1:])(prog_name="agent-env")
    except AgentEnvError as error:
        line = " ".join(str(error).split())
        typer.echo(f"agent-env: {line}", err=True)
        if "--json" in sys.argv:
            print_json({"error": line})
        sys.exit(Exit.BAD_INPUT if isinstance(error, InputError) else Exit.MACHINE)
