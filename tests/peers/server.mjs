// A server on the official TypeScript SDK 2, which speaks 2026-07-28: server.mjs [PORT [CERTIFICATE KEY]]
import { readFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { McpServer, acceptedContent, createMcpHandler, inputRequired } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';
import { z } from 'zod';

const reply = (text) => ({ content: [{ type: 'text', text: String(text) }] });
const requestedSchema = z.object({ answer: z.string() });
const orders = [];

function build() {
  const server = new McpServer({ name: 'typescript-sdk', version: '2' });
  server.registerTool('add', { inputSchema: z.object({ a: z.number(), b: z.number() }) }, ({ a, b }) => reply(a + b));
  server.registerTool('orders', {}, () => reply(orders.toSorted().join()));
  server.registerTool('order', { inputSchema: z.object({ who: z.string() }) }, ({ who }, { mcpReq }) => {
    const answer = (key) => acceptedContent(mcpReq.inputResponses, key, requestedSchema)?.answer;
    const ask = (key, requestState) =>
      inputRequired({ inputRequests: { [key]: inputRequired.elicit({ message: `${key} for ${who}?`, requestedSchema }) }, requestState });
    const size = mcpReq.requestState() ?? answer('size');
    if (!size) return ask('size');
    if (!answer('colour')) return ask('colour', size);
    orders.push(who);
    return reply(`${size} ${answer('colour')}`);
  });
  return server;
}

const [port, ...files] = process.argv.slice(2);
const [cert, key] = files.map((path) => readFileSync(path));
if (port) (cert ? https : http).createServer({ cert, key }, toNodeHandler(createMcpHandler(build))).listen(Number(port), '127.0.0.1');
else serveStdio(build);
