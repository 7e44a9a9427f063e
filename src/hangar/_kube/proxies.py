"""The proxy through which kubectl would reach a server."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from hangar._support.errors import BadInput


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(server: str) -> bool:
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    url, listed = urlsplit(server), _variable("NO_PROXY").replace("*.", ".")
    # Go also takes ranges, and never uses a proxy for this machine.
    for entry in ("127.0.0.0/8", "::1", *listed.split(",")):
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip(), strict=False):
                return True
    return url.hostname == "localhost" or proxy_bypass_environment(url.netloc, {"no": listed})


def checked(proxy: str, source: str) -> str:
    with suppress(ValueError):
        url = urlsplit(proxy)
        if url.scheme == "http" and url.hostname and url.port != 0:
            return proxy
    # Without the URL, which may hold a password.
    raise BadInput(f"{source} is not an http:// proxy. Give one, as Hangar uses no other kind.")


def from_environment(server: str) -> str:
    """Empty for a direct connection."""
    if not (proxy := _variable("HTTPS_PROXY")) or _is_exempt(server):
        return ""
    source = f"HTTPS_PROXY, from which NO_PROXY does not exempt {server},"
    return checked(proxy if "://" in proxy else f"http://{proxy}", source)
