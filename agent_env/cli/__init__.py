"""The `agent-env` command."""

import logging
import sys

import typer

from agent_env.cli import doctor, export, report, rescore, rollout, sandbox, score, tasks
from agent_env.cli.common import Exit, print_json
from agent_env.errors import AgentEnvError, InputError

app = typer.Typer(
    help="Score GPU kernels that language models write.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(score.score)
app.command()(rollout.rollout)
app.command()(rescore.rescore)
app.command()(report.report)
app.command()(export.export)
app.add_typer(tasks.app, name="tasks")
app.command()(doctor.doctor)
app.add_typer(sandbox.app, name="sandbox")


def main() -> None:
    log = logging.getLogger("agent_env")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        app(prog_name="agent-env")
    except AgentEnvError as error:
        line = " ".join(str(error).split())
        typer.echo(f"agent-env: {line}", err=True)
        if "--json" in sys.argv:
            print_json({"error": line})
        sys.exit(Exit.BAD_INPUT if isinstance(error, InputError) else Exit.MACHINE)
