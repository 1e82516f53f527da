"""Gives a container a GPU as libnvidia-container does. The engine runs this file, with the standard library alone.

nvidia_hook.py hook MPS_FOLDER prestart    makes the mounts, in the container's namespace and before its root is entered
nvidia_hook.py runtime ARGUMENTS           is runc, but first opens the container's cgroup to the devices
"""

import ctypes
import json
import os
import re
import sys
from pathlib import Path

DRIVER = Path("/proc/driver/nvidia")
LIBRARY = re.compile(rb"(/[^\0]*/lib(?:cuda|nvidia-(?:ml|ptxjitcompiler|nvvm|gpucomp))\.so[.\d]*)\0")
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, REMOUNT, BIND = 1, 2, 4, 8, 32, 0x1000
libc = ctypes.CDLL(None, use_errno=True)


def check(result, what):
    if result:
        sys.exit(f"{what}: {os.strerror(ctypes.get_errno())}")


def mount(source, target, kind, flags):
    check(libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None), f"mount {target}")


def bind(source, target, flags):
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if source.is_dir() else target.touch()
    mount(source, target, None, BIND)
    mount("", target, None, BIND | REMOUNT | NO_SUID | flags)


def wanted_gpu(config):
    """Its folder in the driver's part of /proc, and its device files. None if the container asks for no GPU."""
    uuid = dict(each.split("=", 1) for each in config["process"]["env"]).get("NVIDIA_VISIBLE_DEVICES", "void")
    if uuid == "void":
        return None
    for folder in DRIVER.glob("gpus/*"):
        if uuid in (information := (folder / "information").read_text()):
            minor = re.search(r"Device Minor:\s*(\d+)", information)[1]
            names = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", f"nvidia{minor}")
            return folder, [device for name in names if (device := Path("/dev", name)).exists()]
    sys.exit(f"unknown device: {uuid}")


def hook(mps):
    state = json.load(sys.stdin)
    config = json.loads(Path(state["bundle"], "config.json").read_text())
    folder, devices = wanted_gpu(config)
    root = Path(state["bundle"], config["root"]["path"])
    check(libc.setns(os.open(f"/proc/{state['pid']}/ns/mnt", os.O_RDONLY), 0), "setns")

    def inside(path):
        return root / path.relative_to("/")

    mount("tmpfs", inside(DRIVER), b"tmpfs", NO_SUID | NO_DEV | NO_EXEC)
    for file in filter(Path.exists, (DRIVER / name for name in ("params", "version", "registry"))):
        inside(file).write_text(file.read_text().replace("ModifyDeviceFiles: 1", "ModifyDeviceFiles: 0"))
    bind(folder, inside(folder), READ_ONLY | NO_DEV | NO_EXEC)
    for library in {
        Path(os.fsdecode(name)).resolve() for name in LIBRARY.findall(Path("/etc/ld.so.cache").read_bytes())
    }:
        bind(library, inside(library), READ_ONLY | NO_DEV)
    for device in devices:
        bind(device, inside(device), READ_ONLY | NO_EXEC)
    bind(mps, root / "tmp/nvidia-mps", NO_DEV | NO_EXEC)


def runtime(arguments):
    """The real hook changes the cgroup itself, which on cgroup v2 takes a BPF program."""
    if "create" in arguments:
        file = Path(arguments[arguments.index("--bundle") + 1], "config.json")
        config = json.loads(file.read_text())
        for device in (wanted_gpu(config) or (None, []))[1]:
            number = device.stat().st_rdev
            rule = {"allow": True, "type": "c", "major": os.major(number), "minor": os.minor(number), "access": "rw"}
            config["linux"]["resources"]["devices"].append(rule)
        file.write_text(json.dumps(config))
    os.execvp("runc", ["runc", *arguments])


if __name__ == "__main__":
    os.umask(0o022)
    hook(Path(sys.argv[2])) if sys.argv[1] == "hook" else runtime(sys.argv[2:])
