"""Which kinds a server has, by the names that people type."""

import re
from collections.abc import Iterator

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import Kind, Object, group_path
from hangar._kube.verbs import Request

AGGREGATED = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


def served_in(aggregated: Object) -> Iterator[tuple[Kind, Object]]:
    """The preferred ones come first."""
    for group in aggregated.get("items", []):
        for version in group.get("versions") or []:
            api_version = f"{group['metadata'].get('name', '')}/{version['version']}"
            for entry in version.get("resources") or []:
                name = (entry.get("responseKind") or {}).get("kind", "")
                place = entry["resource"], entry["scope"] == "Namespaced"
                yield Kind(api_version.removeprefix("/"), name, *place), entry


def _served(client: BlockingClient) -> Iterator[tuple[Kind, Object]]:
    for root in ("/api", "/apis"):
        yield from served_in(client.send(Request("GET", root, accept=AGGREGATED)))


def cluster_scoped(client: BlockingClient) -> set[str]:
    """As `plural.group`."""
    return {f"{k.plural}.{k.group}".rstrip(".") for k, _ in _served(client) if not k.namespaced}


def deletable(client: BlockingClient) -> list[Kind]:
    """Each in its preferred version."""
    kinds: dict[tuple[str, str], Kind] = {}
    for kind, entry in _served(client):
        if {"list", "deletecollection"} <= {*(entry.get("verbs") or [])}:
            kinds.setdefault((kind.group, kind.plural), kind)
    return list(kinds.values())


def find(client: BlockingClient, text: str) -> Kind | None:
    """As for kubectl: a kind, a plural or a short name, with or without `.group`."""
    name, _, group = text.lower().partition(".")
    for kind, entry in _served(client):
        spellings = (kind.name.lower(), kind.plural, *entry.get("shortNames", []))
        its_group, _, version = kind.api_version.rpartition("/")
        if name in spellings and group in ("", its_group, f"{version}.{its_group}"):
            return kind
    return None


def listing_request(api_version: str) -> Request | None:
    """None, if no server could have that version."""
    if re.fullmatch("([a-z0-9][-.a-z0-9]*/)?[a-z0-9]+", api_version):
        return Request("GET", group_path(api_version), missing_ok=True)
    return None


def kinds_in(client: BlockingClient, api_version: str) -> dict[str, Kind]:
    request = listing_request(api_version)
    return kinds_listed(api_version, client.send(request) if request else {})


def kinds_listed(api_version: str, listing: Object) -> dict[str, Kind]:
    return {
        entry["kind"]: Kind(api_version, entry["kind"], entry["name"], entry["namespaced"])
        for entry in listing.get("resources", [])
        if "/" not in entry["name"]
    }
