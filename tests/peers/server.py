"""A server on the official Python SDK, which speaks 2026-07-28."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("python-sdk")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


server.run()
