// Where the engine is, and the token for it.

import { readFileSync } from 'node:fs';

export interface ConnectionOptions {
  /** A host's address, or several of one cluster. The default is `PENSTOCK_SERVER`, else `http://127.0.0.1:7878`. */
  url?: string | readonly string[] | undefined;
  /** The default is `PENSTOCK_TOKEN`. */
  token?: string | undefined;
  /** A PEM file of the certificates to trust for HTTPS, in place of Node's. The default is `PENSTOCK_CA_FILE`. */
  caFile?: string | undefined;
}

export const CONNECTION_OPTIONS = { url: 1, token: 1, caFile: 1 } as const;

export interface Connection {
  urls: string[];
  token: string | undefined;
  /** The certificates to trust, as PEM. */
  ca?: string | undefined;
}

/** Fills in the defaults. Its errors quote neither a URL nor the token, since either may hold a secret. */
export function resolveConnection(options: ConnectionOptions): Connection {
  const { url, token = process.env.PENSTOCK_TOKEN, caFile = process.env.PENSTOCK_CA_FILE } = options;
  const urls = [url ?? (process.env.PENSTOCK_SERVER || 'http://127.0.0.1:7878')].flat();
  if (urls.length === 0 || !urls.every((it) => /^https?:\/\//i.test(it) && URL.canParse(it))) {
    throw new TypeError('`url` must be one or more addresses such as http://127.0.0.1:7878');
  }
  const trimmed = token?.trim() || undefined;
  if (trimmed !== undefined && !/^[!-~]+$/.test(trimmed)) throw new TypeError('`token` must be one word of ASCII');
  const ca = caFile ? readFileSync(caFile, 'utf8') : undefined;
  if (ca?.includes('CERTIFICATE-----') === false) throw new TypeError(`${caFile} has no certificate in PEM form`);
  return { urls, token: trimmed, ca };
}
