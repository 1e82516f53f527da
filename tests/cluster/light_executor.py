from agent_env.cluster.actor import node_executor
from tests.rigs import light_image


def light_executor(options, jobs):
    """Has its actor use the tests' Docker image."""
    light_image.use(setattr)
    return node_executor(options, jobs)
