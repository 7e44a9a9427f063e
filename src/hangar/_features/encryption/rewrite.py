"""Has an API server store objects again, unchanged."""

from collections.abc import Iterator, Sequence

from hangar._kube.client import Client
from hangar._kube.objects import Kind, group_path
from hangar._kube.verbs import ApiError, Request
from hangar._storage.resources import directory_of
from hangar._support.errors import Stalled
from hangar._support.tasks import together

AT_ONCE = 16


async def _kind_of(client: Client, resource: str) -> Kind:
    plural, _, group = resource.partition(".")
    versions = ["v1"]
    if group:
        served = await client.send(Request("GET", f"/apis/{group}", missing_ok=True))
        versions = [version["groupVersion"] for version in served.get("versions", [])]
    for version in versions:
        for found in (await client.send(Request("GET", group_path(version))))["resources"]:
            if found["name"] == plural:
                return Kind(version, found["kind"], plural, found["namespaced"])
    raise Stalled(
        "RewriteRefused",
        f"The datastore holds {resource}, which the tenant does not serve. Have it served again.",
        retry_after=30,
    )


async def rewrite(client: Client, stale: Sequence[tuple[str, bytes]]) -> None:
    """An empty patch needs no read first, and cannot undo somebody else's write."""
    kinds = {name: await _kind_of(client, name) for name in {resource for resource, _ in stale}}
    refusals: list[str] = []

    async def work(remaining: Iterator[tuple[str, bytes]]) -> None:
        for resource, stored in remaining:
            key = stored.removeprefix(directory_of(resource)).decode(errors="replace")
            try:
                await client.patch(kinds[resource], key, {})
            except ApiError as error:
                if error.code == 429:
                    raise
                if error.code not in (404, 409) and not refusals:
                    refusals.append(f"{kinds[resource].name} {key}: {str(error)[:600]}")

    shared = iter(stale)
    await together(work(shared) for _ in range(AT_ONCE))
    if refusals:
        raise Stalled(
            "RewriteRefused",
            f"The tenant refuses to rewrite {refusals[0]}. Mend or delete that.",
            retry_after=10,
        )
