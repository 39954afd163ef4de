// What travels with a call besides its request: the token, and the caller's own metadata.

export type Metadata = Record<string, string>;

// HTTP/2 forbids these, and they are common in headers that are passed on from HTTP/1.
const FORBIDDEN = /^(connection|host|keep-alive|proxy-connection|te|transfer-encoding|upgrade)$/i;

export function bearer(token: string): Metadata {
  if (!/^[!-~]*$/.test(token)) {
    throw new TypeError("the token must be printable ASCII, without spaces or line breaks");
  }
  return token ? { authorization: `Bearer ${token}` } : {};
}

/** A copy with lower-case names. Node's own complaint would look like a broken connection. */
export function checked(headers: Metadata = {}): Metadata {
  const entries = Object.entries(headers).map(([name, value]) => {
    if (!/^[\w.-]+$/.test(name) || FORBIDDEN.test(name) || !/^[ -~]*$/.test(value)) {
      throw new TypeError(`the header ${JSON.stringify(name)} cannot be sent as gRPC metadata`);
    }
    return [name.toLowerCase(), value];
  });
  return Object.fromEntries(entries);
}
