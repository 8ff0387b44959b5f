"""Calls a tool with the official Python SDK: client.py ERA TOOL ARGUMENTS (URL | COMMAND...)

If APPROVE is set it can be asked for consent, and gives it if that is `yes`.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult


async def consent(_context, _question):
    return ElicitResult(action="accept", content={"approve": os.environ["APPROVE"] == "yes"})


async def main(era, tool, arguments, target, *args):
    server = target
    if not target.startswith("http://"):
        server = StdioServerParameters(command=target, args=list(args), env=dict(os.environ))
    mode, callback = "legacy" if era == "handshake" else "auto", consent if "APPROVE" in os.environ else None
    async with Client(server, mode=mode, elicitation_callback=callback) as client:
        tools = await client.list_tools()
        result = await client.call_tool(tool, json.loads(arguments))
        names = [tool.name for tool in tools.tools]
        print(json.dumps({"revision": client.protocol_version, "tools": names, "text": result.content[0].text}))


asyncio.run(main(*sys.argv[1:]))
