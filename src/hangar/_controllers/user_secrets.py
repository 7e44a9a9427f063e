"""The Secrets that users name in their resources, which no informer holds."""

from collections.abc import Sequence

from hangar._kube.client import Client
from hangar._kube.objects import SECRET, secret_data
from hangar._support.errors import Stalled


async def required(hub: Client, key: str, entries: Sequence[str]) -> dict[str, bytes]:
    secret = await hub.get(SECRET, key)
    data = secret_data(secret)
    if missing := [wanted for wanted in entries if not data.get(wanted)]:
        lack = f"has no key {missing[0]}. Add" if secret else "does not exist. Create"
        raise Stalled("SecretMissing", f"Secret {key} {lack} it.", retry_after=0.5)
    return data
