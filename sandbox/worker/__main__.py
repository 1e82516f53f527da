"""Starts a worker.

python -m agent_env.sandbox.worker serve CONFIG SOCKET    SOCKET is a descriptor's number, or a path
python -m agent_env.sandbox.worker precompile FOLDER      for the Docker image
"""

import os
import signal
import socket
import sys
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.sandbox.builder.toolchain import inspect_toolchain
from agent_env.sandbox.contract.caller import TensorFileSocket, WorkerConfig
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.contract.slots import slots_of
from agent_env.sandbox.isolation.refusal import cannot_confine

os.environ.update(
    PYTORCH_NVML_BASED_CUDA_CHECK="1",  # or importing torch.utils.cpp_extension would initialise CUDA before the forks
    OPENBLAS_NUM_THREADS="1",  # numpy would start threads, which don't survive a fork
    LC_ALL="C",  # compilers' messages are parsed
    CUDA_CACHE_DISABLE="1",  # a runner starts CUDA before it has a home, and must read nothing of the last one's
    CUDA_DEVICE_MAX_COPY_CONNECTIONS="1",  # each queue for copies makes a CUDA context slower to start and to end
    PYTHONUTF8="1",
)


def serve(config: WorkerConfig, address: str) -> None:
    if address.isdigit():
        caller = Channel(socket.socket(fileno=int(address)))
    else:
        caller = Channel(socket.socket(socket.AF_UNIX))
        caller.socket.connect(address)
    caller.socket.set_inheritable(False)
    os.umask(0o022)
    try:
        from agent_env.sandbox.isolation import enclosure, linux
        from agent_env.sandbox.worker import cores, supervisor, zygote

        enclosed = enclosure.enclose(config.sandbox, slots_of(config)[-1].uid, config.cache)
    except SetupError as error:
        caller.send(Refusal(reason=str(error)))
        return
    except (OSError, RuntimeError) as error:  # the latter is pyseccomp's, where libseccomp is missing
        caller.send(Refusal(reason=str(cannot_confine(config.sandbox, error))))
        return
    cores.move_onto(config.cores)
    ours, theirs = socket.socketpair()
    # Forked before the first request is read, so that none is in the memory that sandboxed processes inherit.
    if not os.fork():
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        caller.close()
        ours.close()
        zygote.serve(Channel(theirs))
        os._exit(0)
    theirs.close()
    try:
        caller.receive(TensorFileSocket)
        config = config.model_copy(update={"tensor_files_fd": caller.receive_fds(1)[0]})
    except ChannelError:
        return
    supervisor.Supervisor(config, caller).serve(Channel(ours), enclosed)


def precompile(folder: Path) -> None:
    from agent_env.sandbox.worker.headers import Headers

    Headers(inspect_toolchain(), folder, None, print)


if sys.argv[1] == "serve":
    serve(WorkerConfig.model_validate_json(sys.argv[2]), sys.argv[3])
else:
    precompile(Path(sys.argv[2]))
