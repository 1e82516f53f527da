"""What a reply submits when the model has no tool calls."""

from agent_env.rollouts.replies import Reply
from agent_env.transcripts.fences import fenced_blocks


def submitted_code(reply: Reply) -> str | None:
    """The last code block after the reasoning. As in Markdown, the end of the reply closes one that is open."""
    if reply.answer.lstrip().startswith("<think>"):
        return None
    blocks = fenced_blocks(reply.answer.replace("\r\n", "\n"), verbatim=True)
    return next((block.code for block in reversed(blocks) if block.code.strip()), None)
