"""What the user is told when the kernel forbids what a sandbox needs."""

from agent_env.errors import SetupError
from agent_env.records import Sandbox

REMEDY = {
    "local": "Allow unprivileged user namespaces, or use --sandbox docker.",
    "docker": "Rebuild the image with `agent-env sandbox build`, or use --sandbox local.",
}


def cannot_confine(sandbox: Sandbox, cause: Exception) -> SetupError:
    return SetupError(
        f"the {sandbox} sandbox can't confine submissions here ({cause}). {REMEDY.get(sandbox, '')} "
        "To run them with no protection at all, pass --sandbox none."
    )
