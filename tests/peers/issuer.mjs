// A real OAuth authorization server, oidc-provider: issuer.mjs PORT
// Its refresh tokens are good for one use, and reusing one revokes the grant.
import { generateKeyPairSync } from 'node:crypto';
import Provider from 'oidc-provider';

const port = Number(process.argv[2]);
const key = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({ format: 'jwk' });
const program = { grant_types: ['client_credentials'], redirect_uris: [], response_types: [] };

new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [key] },
  scopes: ['openid', 'offline_access', 'mcp:read'],
  clients: [{ client_id: 'program', client_secret: 'program secret+1', ...program }],
  rotateRefreshToken: true,
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ scope: 'mcp:read', audience, accessTokenFormat: 'jwt' }),
    },
  },
}).listen(port, '127.0.0.1');
