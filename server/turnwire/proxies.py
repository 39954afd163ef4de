"""Picks the proxy for a URL from the usual variables.

aiohttp's `trust_env` would do it again on a thread for every request, read `.netrc`, and send
loopback traffic to the proxy.
"""

import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from turnwire.errors import SetupError


def proxy_for(url: URL) -> URL | None:
    proxies = urllib.request.getproxies_environment()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or _goes_direct(url, proxies.get("no", "")):
        return None
    address = proxies[scheme].strip()
    with suppress(ValueError):
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise SetupError(f"{scheme.upper()}_PROXY must be an http:// or https:// address.")


def _goes_direct(url: URL, no_proxy: str) -> bool:
    host = url.host or ""
    entries = no_proxy.lower().replace(",", " ").split()
    if "*" in entries or f"{url.host_subcomponent}:{url.port}" in entries:
        return True
    try:
        address = ip_address(host)
    except ValueError:
        domains = (".localhost", *(f".{entry.lstrip('*.')}" for entry in entries))
        return f".{host}".endswith(domains) or f".{host}:{url.port}".endswith(domains)
    for entry in entries:
        with suppress(ValueError):
            if address in ip_network(entry.strip("[]"), strict=False):
                return True
    return address.is_loopback or address.is_unspecified
