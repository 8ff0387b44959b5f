// A real OAuth authorization server, oidc-provider: issuer.mjs PORT [TWIN_PORT]
// Its refresh tokens are good for one use, and reusing one revokes the grant. Each start has a new key. The twin is
// another issuer with the same key.
import { generateKeyPairSync } from 'node:crypto';
import Provider from 'oidc-provider';

const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' });
const program = { client_secret: 'program secret+1', grant_types: ['client_credentials'], redirect_uris: [], response_types: [] };
const groups = { ada: ['analysts'], bob: ['sales'] };

for (const port of process.argv.slice(2).map(Number).reverse()) {
  new Provider(`http://127.0.0.1:${port}`, {
    jwks: { keys: [key] },
    scopes: ['openid', 'offline_access', 'mcp:read', 'mcp:write'],
    clients: ['program', 'ada', 'bob', 'eve', 'brief'].map((client_id) => ({ client_id, ...program })),
    rotateRefreshToken: true,
    extraTokenClaims: (_, token) => ({ groups: groups[token.clientId] }),
    ttl: { ClientCredentials: (_, token) => (token.clientId === 'brief' ? 3 : 600) },
    features: {
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      resourceIndicators: {
        enabled: true,
        getResourceServerInfo: (_, audience) => ({ scope: 'mcp:read mcp:write', audience, accessTokenFormat: 'jwt' }),
      },
    },
  }).listen(port, '127.0.0.1');
}
