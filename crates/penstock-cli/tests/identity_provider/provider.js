// @ts-check
// A real OpenID provider on loopback, for the tests of signing in. It prints its URL.
//
// A test changes `options` with `PATCH /options`. It gets any token that it likes from the client `service`, by adding
// `alg` and `claims` to the request. A person signs in with no password, under the name of their one group.

import { createPublicKey, generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import Provider from 'oidc-provider';
/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { AddressInfo } from 'node:net' */
/** @import { AsymmetricSigningAlgorithm, KoaContextWithOIDC, ResourceServer } from 'oidc-provider' */

const options = {
  /** The names of the sets of keys that are published. The first signs. */
  keys: ['first'],
  redirectUri: 'https://penstock.example.com/',
  accessTokenSeconds: 600,
  isDown: false,
  /** How long each reply takes. */
  delayMs: 0,
};

/** @type {Map<string, import('node:crypto').JsonWebKey[]>} */
const keySets = new Map();
const cookieKey = randomUUID();
let redeemedCodes = 0;

/** One key of each kind, with RSA first. @param {string} name */
function keySet(name) {
  const keys = keySets.get(name) ?? [
    generateKeyPairSync('rsa', { modulusLength: 2048 }),
    generateKeyPairSync('ec', { namedCurve: 'P-256' }),
    generateKeyPairSync('ec', { namedCurve: 'P-384' }),
    generateKeyPairSync('ed25519'),
  ].map(({ privateKey }, at) => ({ ...privateKey.export({ format: 'jwk' }), kid: `${name}-${at}` }));
  keySets.set(name, keys);
  return keys;
}

/** @param {string} login */
const claimsOf = (login) => ({ sub: login, email: `${login}@example.com`, email_verified: true, groups: [login] });

/** @param {KoaContextWithOIDC} context @returns {ResourceServer['jwt']} */
function signing(context) {
  const alg = context.oidc.body?.alg ?? 'RS256';
  if (alg !== 'HS256') return { sign: { alg: /** @type {AsymmetricSigningAlgorithm} */ (alg) } };
  // The shared secret is the published RSA key, which a careless verifier would take for one.
  const [key] = keySet(options.keys[0]);
  const secret = createPublicKey({ key, format: 'jwk' }).export({ type: 'spki', format: 'pem' });
  return { sign: { alg, kid: String(key.kid), key: Buffer.from(secret) } };
}

/** The person consents to whatever is asked. @param {KoaContextWithOIDC} context */
async function grantAll({ oidc }) {
  const grant = new oidc.provider.Grant({ clientId: oidc.client?.clientId, accountId: oidc.session?.accountId });
  grant.addOIDCScope(String(oidc.params?.scope));
  if (oidc.params?.resource) grant.addResourceScope(String(oidc.params.resource), 'api');
  await grant.save();
  return grant;
}

/** The library's own pages load a font from the internet, so none of them is used. @param {string} issuer */
function configure(issuer) {
  const redirect_uris = [options.redirectUri];
  const provider = new Provider(issuer, {
    clients: [
      { client_id: 'public', token_endpoint_auth_method: 'none', redirect_uris },
      { client_id: 'confidential', client_secret: 'a secret: 100% +&=', redirect_uris },
      { client_id: 'service', client_secret: 'service', grant_types: ['client_credentials'], response_types: [] },
    ],
    jwks: { keys: options.keys.flatMap(keySet) },
    cookies: { keys: [cookieKey] },
    pkce: { required: () => true },
    claims: { email: ['email', 'email_verified'], profile: ['name'], groups: ['groups'] },
    conformIdTokenClaims: false,
    findAccount: (_, accountId) => ({ accountId, claims: () => claimsOf(accountId) }),
    loadExistingGrant: grantAll,
    extraTokenClaims: (_, token) => ('accountId' in token && token.accountId ? claimsOf(token.accountId) : undefined),
    formats: {
      customizers: {
        jwt(context, _, parts) {
          const claims = Object.entries({ ...parts.payload, ...JSON.parse(String(context.oidc.body?.claims ?? '{}')) });
          parts.payload = Object.fromEntries(claims.filter(([, value]) => value !== null));
        },
      },
    },
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      rpInitiatedLogout: { enabled: false },
      // Without a `resource`, the access token is not a JWT.
      resourceIndicators: {
        getResourceServerInfo: (context, audience) =>
          ({ scope: 'api', audience, accessTokenFormat: 'jwt', jwt: signing(context) }),
      },
    },
    ttl: { AccessToken: () => options.accessTokenSeconds, ClientCredentials: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    renderError(context, error) {
      context.body = error;
    },
  });
  provider.on('authorization_code.consumed', () => redeemedCodes++);
  provider.on('server_error', (_, error) => console.error(error));
  return provider;
}

/** @param {IncomingMessage} request @param {ServerResponse} response @param {URLSearchParams} answer */
async function interact(request, response, answer) {
  const [accountId, refusal] = [answer.get('login'), answer.get('refusal')];
  if (refusal) await provider.interactionFinished(request, response, { error: 'access_denied', error_description: refusal });
  else if (accountId) await provider.interactionFinished(request, response, { login: { accountId } });
  else {
    response.writeHead(200, { 'content-type': 'text/html' }).end(`<!doctype html><link rel="icon" href="data:,">
      <h1>Codes redeemed: ${redeemedCodes}</h1>
      <form><input name="login"><input name="refusal"><button>Continue</button></form>`);
  }
}

const server = createServer().listen(0, '127.0.0.1');
await once(server, 'listening');
const issuer = `http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`;
let provider = configure(issuer);

server.on('request', async (request, response) => {
  const { pathname, searchParams } = new URL(request.url ?? '', issuer);
  if (options.delayMs) await setTimeout(options.delayMs);
  if (pathname === '/options') {
    const changes = /** @type {Partial<typeof options>} */ (await json(request));
    Object.assign(options, changes);
    // The library reads its keys and clients once. A new instance has no codes or sessions.
    if (changes.keys || changes.redirectUri) provider = configure(issuer);
    response.end();
  } else if (options.isDown) request.socket.destroy();
  else if (pathname.startsWith('/interaction/')) {
    // A browser may send the form of a sign-in that has ended.
    await interact(request, response, searchParams).catch((error) => response.writeHead(400).end(String(error)));
  } else await provider.callback()(request, response);
});
console.log(issuer);
