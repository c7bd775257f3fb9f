"""Access checks: a client must have the token, or be a program or page of this machine."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web


def has_token(request: web.Request, token: str) -> bool:
    """Return whether the request has the header `Authorization: Bearer TOKEN`.

    A cookie would not do, since a browser sends it to every port of the host.
    """
    scheme, _, sent = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        sent.strip().encode(errors="surrogateescape"), token.encode(errors="surrogateescape")
    )


def is_loopback(address: str) -> bool:
    """Return whether this is an IP address that only this machine can reach."""
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def is_from_another_site(request: web.Request, server_name: str = "localhost") -> bool:
    """Return whether the Host or Origin header names anything but this machine.

    Any web page can post to a loopback port, which its Origin shows. It can also make its own
    name lead there and then read the answers (DNS rebinding), which its Host shows.
    """
    urls = [f"//{host}" for host in request.headers.getall("Host", [])]
    urls += request.headers.getall("Origin", [])
    try:
        names = {urlsplit(url).hostname or "" for url in urls}
    except ValueError:
        return True
    return not all(map(is_loopback, names - {"localhost", server_name.lower()}))
