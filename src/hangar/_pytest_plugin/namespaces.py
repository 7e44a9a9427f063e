"""Deleting a test's namespace so that no later test sees what was in it."""

import time
from collections.abc import Sequence
from contextlib import suppress

from hangar._kube import discovery
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import EVENT, NAMESPACE, Kind, dig, key_of
from hangar._kube.verbs import ApiError, Request, target

_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_KUBERNETES_OWN = ("kubernetes.io/", "batch.kubernetes.io/", "orphan", "foregroundDeletion")


def _contents(client: BlockingClient, kind: Kind, namespace: str) -> dict[str, list[str]]:
    """The finalizers of each object, without those that Kubernetes removes."""
    with suppress(ApiError):  # Its CRD or its conversion webhook may have gone with the test.
        listing = client.send(Request("GET", kind.path(f"{namespace}/"), accept=_METADATA))
        return {
            key_of(item): [
                name
                for name in dig(item, "metadata.finalizers", [])
                if not name.startswith(_KUBERNETES_OWN)
            ]
            for item in listing["items"] or []
        }
    return {}


def _held(
    client: BlockingClient, kinds: Sequence[Kind], namespace: str
) -> dict[tuple[Kind, str], list[str]]:
    return {
        (kind, key): finalizers
        for kind in kinds
        for key, finalizers in _contents(client, kind, namespace).items()
        if finalizers
    }


def delete(client: BlockingClient, namespace: str, patience: float, *, force: bool) -> str | None:
    """Returns a warning if finalizers have outlasted the patience. With `force`, they go."""
    client.delete(NAMESPACE, namespace, propagationPolicy="Background")
    # Kubernetes would begin only after five seconds.
    kinds = [
        kind
        for kind in discovery.deletable(client)
        if kind.namespaced and kind.name != EVENT.name and _contents(client, kind, namespace)
    ]
    for kind in kinds:
        with suppress(ApiError):
            path = target(kind.path(f"{namespace}/"), propagationPolicy="Background")
            client.send(Request("DELETE", path))
    give_up = time.monotonic() + patience
    while (held := _held(client, kinds, namespace)) and time.monotonic() < give_up:
        kinds = list({kind for kind, _ in held})
        time.sleep(0.05)
    if not held:
        return None
    ((kind, key), finalizers), more = next(iter(held.items())), len(held) - 1
    what = f"{kind.name} {key}" + f" and {more} more" * (more > 0)
    outcome = "Hangar has removed it" if force else "The namespace stays Terminating"
    for kind, key in held if force else ():
        try:
            present = dig(client.get(kind, key), "metadata.finalizers", [])
            kept = [name for name in present if name.startswith(_KUBERNETES_OWN)]
            client.patch(kind, key, {"metadata": {"finalizers": kept}})
        except ApiError as error:
            if error.code != 404:
                outcome = f"The namespace stays Terminating, as removing it fails ({error})"
    return (
        f"Nobody removed the finalizer {finalizers[0]} of {what} within {patience:g} s of the "
        f"test's end. {outcome}. Delete the object while your operator runs, or raise "
        "hangar_finalizer_timeout."
    )
