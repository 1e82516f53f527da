"""`python -m tests.rigs.no_namespaces ARGUMENTS` is `python ARGUMENTS` where namespaces are refused, as in a pod."""

import os
import sys

from agent_env.sandbox.isolation.seccomp import Filter

rules = Filter()
rules.refuse("unshare")
rules.load()
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
