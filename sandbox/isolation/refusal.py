"""What the user is told when the kernel forbids what a sandbox needs."""

from contextlib import suppress
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.records import Sandbox
from agent_env.sandbox.isolation.mounts import mounts_under

REMEDY = {
    "local": "Use --sandbox docker.",
    "docker": "Rebuild the image with `agent-env sandbox build`, or use --sandbox local.",
}
UNPROTECTED = "To run them with no protection at all, pass --sandbox none."
SYSCTLS = Path("/proc/sys")
# Each with the value that refuses user namespaces, and one that allows them.
SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def cannot_confine(sandbox: Sandbox, cause: Exception) -> SetupError:
    return SetupError(
        f"the {sandbox} sandbox can't confine submissions here ({cause}). {REMEDY.get(sandbox, '')} {UNPROTECTED}"
    )


def nothing_is_left(fault_of_namespaces: str) -> str:
    return (
        f"the local sandbox can't confine submissions here. Namespaces are refused ({fault_of_namespaces}), and there "
        "is no Landlock, which needs Linux 5.19 or later with `landlock` in the boot option `lsm=`. "
        f"{_how_to_allow_namespaces()} {UNPROTECTED}"
    )


def _how_to_allow_namespaces() -> str:
    # The kernel gives a user namespace no fresh /proc if that would uncover something. systemd's mount covers nothing.
    if not any(mount.name != "binfmt_misc" for mount in mounts_under(Path("/proc"))):
        for name, (refusing, allowing) in SWITCHES.items():
            with suppress(OSError):
                if (SYSCTLS / name.replace(".", "/")).read_text().strip() == refusing:
                    return f"To allow namespaces, run `sudo sysctl -w {name}={allowing}`."
    return "To allow namespaces, run as root, and in a container also add the capability SYS_ADMIN."
