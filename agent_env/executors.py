"""Opens the executor that an environment's settings name. Only that one's transport is imported."""

from importlib.util import find_spec

from agent_env.errors import SetupError
from agent_env.execution.executor import Executor
from agent_env.sandbox.host.pool import local_executor
from agent_env.settings import Settings


def agreed_with_the_server(settings: Settings) -> Settings:
    """The server is asked once, so that a pickled copy holds it to the same terms."""
    if not (server := settings.server) or server.agreed:
        return settings
    from agent_env.remote.agreement import agree

    return settings.on_the_terms_of(server, agree(server.url, server.named))


def open_executor(settings: Settings) -> Executor:
    if server := settings.server:
        from agent_env.remote.pool import ServerPool

        assert server.agreed
        return Executor(ServerPool(server.url, server.agreed))
    if settings.ray:
        if not find_spec("ray"):
            raise SetupError('ray is not installed. Install the extra: pip install ".[ray]" in a clone.')
        from agent_env.cluster.executor import cluster_executor

        return cluster_executor(settings.ray, settings.scoring)
    return local_executor(settings.scoring)
