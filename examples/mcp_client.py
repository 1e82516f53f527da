"""Plays an episode through `agent-env mcp` with the official MCP client, as a coding agent would.

Run as `python examples/mcp_client.py RUN`, then `agent-env report RUN`. Each run adds an episode.
"""

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

KERNEL = Path(__file__).with_name("kernels") / "edge_dot_cpu.py"


async def play(out: str) -> None:
    arguments = ["-m", "agent_env", "mcp", "edge_dot", "--device", "cpu", "--out", out]
    async with Client(StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))) as client:
        print(client.instructions)
        result = await client.call_tool("submit_kernel", {"kernel_code": KERNEL.read_text()})
        print(result.content[0].text)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    asyncio.run(play(sys.argv[1]))
