from agent_env.cluster.actor import node_executor
from agent_env.sandbox.host import image


def edited_executor(options, jobs):
    """Gives its actor other source than the caller's."""
    image.context_files()["agent_env/jobs.py"] += b"# edited"
    return node_executor(options, jobs)
