"""Anonymous requests to a registry. So nothing that needs a password ever enters the cache."""

import json
import re
import ssl
import urllib.error
import urllib.request
from functools import cache
from http.client import HTTPResponse
from urllib.parse import urlencode

_SECONDS = 10
_HOSTS = {"docker.io": "registry-1.docker.io"}


@cache
def _opener() -> urllib.request.OpenerDirector:
    (tls := ssl.create_default_context()).load_verify_locations(capath="/etc/ssl/certs")
    return urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls))


def _open(method: str, url: str, accept: str, token: str = "") -> HTTPResponse:
    if not url.startswith("https://"):
        raise ValueError("the registry leads to an address without TLS")
    request = urllib.request.Request(url, headers={"Accept": accept}, method=method)
    if token:  # The store that a blob redirects to would refuse it.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    response: HTTPResponse = _opener().open(request, timeout=_SECONDS)
    return response


def _token(challenge: str, repository: str) -> str:
    asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    scope = asked.get("scope", f"repository:{repository}:pull")
    query = urlencode({"service": asked.get("service", ""), "scope": scope})
    with _open("GET", f"{asked['realm']}?{query}", "application/json") as response:
        answer = json.loads(response.read(2**20))
    return str(answer.get("token") or answer["access_token"])


def request(method: str, registry: str, repository: str, path: str, accept: str) -> HTTPResponse:
    url = f"https://{_HOSTS.get(registry, registry)}/v2/{repository}/{path}"
    try:
        return _open(method, url, accept)
    except urllib.error.HTTPError as refusal:
        challenge = refusal.headers.get("WWW-Authenticate", "")
        if refusal.code != 401 or not challenge.lower().startswith("bearer "):
            raise
        return _open(method, refusal.url, accept, _token(challenge, repository))
