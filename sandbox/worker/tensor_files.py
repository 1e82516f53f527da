"""Gets a task's safetensors file from the caller. Only a judge is given it, and it is in no folder of the worker's."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agent_env.records import Task
from agent_env.sandbox.contract.caller import TensorFileRequest, TensorFileResponse, WorkerConfig
from agent_env.sandbox.contract.channel import Channel
from agent_env.tensor_file import tensor_file_of

_asking = threading.Lock()


@contextmanager
def tensor_file_fds(task: Task, config: WorkerConfig) -> Iterator[list[int]]:
    """One descriptor, or none for a task that brings no file. Raises the caller's `Failure`."""
    if not (file := tensor_file_of(task.source)):
        yield []
        return
    assert config.tensor_files_fd is not None
    with _asking, closing(Channel(socket.socket(fileno=os.dup(config.tensor_files_fd)))) as caller:
        caller.send(TensorFileRequest(name=file.name, sha256=file.sha256))
        if failure := caller.receive(TensorFileResponse).failure:
            raise failure
        [fd] = caller.receive_fds(1)
    try:
        yield [fd]
    finally:
        os.close(fd)
