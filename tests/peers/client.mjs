// Calls a tool with the official TypeScript SDK: client.mjs ERA TOOL ARGUMENTS (URL | COMMAND...)
// It accepts every form, and answers with the question's own text. It consents to a call if APPROVE is `yes`.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const [era, name, args, target, ...rest] = process.argv.slice(2);
const client = new Client(
  { name: 'typescript-sdk', version: '1' },
  { capabilities: { elicitation: {} }, versionNegotiation: { mode: era === 'handshake' ? 'legacy' : 'auto' } },
);
client.setRequestHandler('elicitation/create', ({ params }) => ({
  action: 'accept',
  content: params.requestedSchema.properties.approve ? { approve: process.env.APPROVE === 'yes' } : { answer: `re: ${params.message}` },
}));
await client.connect(
  target.startsWith('http://')
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args: rest, env: process.env }),
);
const tools = (await client.listTools()).tools.map((tool) => tool.name);
const result = await client.callTool({ name, arguments: JSON.parse(args) });
console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), tools, text: result.content[0].text }));
await client.close();
