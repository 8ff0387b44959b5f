// A server on the official TypeScript SDK 1, which knows only the handshake: handshake_server.mjs [PORT]
// With a port it serves Streamable HTTP at /mcp and the older HTTP+SSE at /sse.
import { createServer } from 'node:http';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { z } from 'zod';

const reply = (text) => ({ content: [{ type: 'text', text: String(text) }] });
const requestedSchema = { type: 'object', properties: { answer: { type: 'string' } }, required: ['answer'] };
const orders = [];
const sessions = new Map();

async function connect(transport) {
  const server = new McpServer({ name: 'typescript-sdk', version: '1' });
  server.registerTool('orders', {}, () => reply(orders.toSorted().join()));
  server.registerTool('sessions', {}, () => reply(sessions.size));
  server.registerTool('capabilities', {}, () => reply(JSON.stringify(server.server.getClientCapabilities())));
  server.registerTool('order', { inputSchema: { who: z.string() } }, async ({ who }, { requestId }) => {
    // The effect comes first, so that a call which is sent twice shows.
    orders.push(who);
    const ask = async (key) =>
      (await server.server.elicitInput({ message: `${key} for ${who}?`, requestedSchema }, { relatedRequestId: requestId })).content.answer;
    return reply(`${await ask('size')} ${await ask('colour')}`);
  });
  await server.connect(transport);
  return transport;
}

async function handle(request, response) {
  const url = new URL(request.url, 'http://localhost');
  const id = request.headers['mcp-session-id'] ?? url.searchParams.get('sessionId');
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  if (url.pathname === '/messages') return sessions.get(id).handlePostMessage(request, response);
  if (url.pathname === '/sse') {
    if (request.method !== 'GET') return response.writeHead(405).end();
    const transport = new SSEServerTransport('/messages', response);
    return connect(sessions.set(transport.sessionId, transport).get(transport.sessionId));
  }
  const transport =
    sessions.get(id) ??
    (await connect(
      new StreamableHTTPServerTransport({
        sessionIdGenerator: () => crypto.randomUUID(),
        onsessioninitialized: (id) => sessions.set(id, transport),
        onsessionclosed: (id) => sessions.delete(id),
      }),
    ));
  await transport.handleRequest(request, response);
}

if (process.argv[2]) createServer(handle).listen(Number(process.argv[2]), '127.0.0.1');
else await connect(new StdioServerTransport());
