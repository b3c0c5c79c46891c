// Where the engine is, and the token for it.

export interface ConnectionOptions {
  /** A host's address, or several of one cluster. The default is `PENSTOCK_SERVER`, else `http://127.0.0.1:7878`. */
  url?: string | readonly string[] | undefined;
  /** The default is `PENSTOCK_TOKEN`. */
  token?: string | undefined;
}

export interface Connection {
  urls: string[];
  token: string | undefined;
}

/** Fills in the defaults. Its errors quote neither a URL nor the token, since either may hold a secret. */
export function resolveConnection({ url, token = process.env.PENSTOCK_TOKEN }: ConnectionOptions): Connection {
  const urls = [url ?? (process.env.PENSTOCK_SERVER || 'http://127.0.0.1:7878')].flat();
  if (urls.length === 0 || !urls.every((it) => /^https?:\/\//i.test(it) && URL.canParse(it))) {
    throw new TypeError('`url` must be one or more addresses such as http://127.0.0.1:7878');
  }
  const trimmed = token?.trim() || undefined;
  if (trimmed !== undefined && !/^[!-~]+$/.test(trimmed)) throw new TypeError('`token` must be one word of ASCII');
  return { urls, token: trimmed };
}
