"""Calls a tool with the official Python SDK: client.py ERA TOOL ARGUMENTS (URL | COMMAND...)"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters


async def main(era, tool, arguments, target, *args):
    server = target
    if not target.startswith("http://"):
        server = StdioServerParameters(command=target, args=list(args), env=dict(os.environ))
    async with Client(server, mode="legacy" if era == "handshake" else "auto") as client:
        tools = await client.list_tools()
        result = await client.call_tool(tool, json.loads(arguments))
        names = [tool.name for tool in tools.tools]
        print(json.dumps({"revision": client.protocol_version, "tools": names, "text": result.content[0].text}))


asyncio.run(main(*sys.argv[1:]))
