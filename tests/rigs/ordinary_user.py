"""`python -m tests.rigs.ordinary_user ARGUMENTS`, run by root, is `python ARGUMENTS` run by nobody.

The clone, Python and the precompiled headers may lie in folders that only root can enter, so nobody gets a private view
in which it has them too.
"""

import os
import stat
import sys
from pathlib import Path

from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.isolation import linux
from tests.kernels import ROOT

NOBODY = 65534

home, cache = Path.home(), cache_folder()
linux.call("unshare", linux.CLONE_NEWNS)
linux.mount(None, "/", None, linux.MS_REC | linux.MS_PRIVATE)
needed = sorted({ROOT, Path(sys.base_prefix), Path(sys.prefix)})
closed = {home} | {folder for path in needed for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH}
covered = [folder for folder in closed if not closed.intersection(folder.parents)]
places = {path: path for path in needed if closed.intersection(path.parents)}
places |= {home / "cache" / path.relative_to(cache): path for path in cache.glob("headers/[!.]*/[!.]*")}
sources = {target: os.open(source, os.O_PATH) for target, source in places.items()}
for folder in covered:
    linux.mount("tmpfs", folder, "tmpfs", 0, "mode=755")
for target in sources:
    target.mkdir(parents=True, exist_ok=True)
for path in (home, *home.rglob("*")):
    os.chown(path, NOBODY, NOBODY)
for target, fd in sources.items():
    linux.mount(f"/proc/self/fd/{fd}", target, None, linux.MS_BIND)
os.chdir(home)
os.setgroups([])
os.setgid(NOBODY)
os.setuid(NOBODY)
os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | {"AGENT_ENV_CACHE": str(home / "cache")})
