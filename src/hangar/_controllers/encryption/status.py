"""The one way to an Encryption's status. Each writer owns its fields, by server-side apply."""

import hashlib

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, annotations_of, dig, key_of, pruned
from hangar._plan import conditions
from hangar._plan.conditions import Finding

ROTATION = "hangar-encryption"
PREFLIGHT = "kms-preflight"
HEALTH = "kms-health"


def reporter(replica: str) -> str:
    return f"kms-health-reporter-{hashlib.sha256(replica.encode()).hexdigest()}"


def request_of(encryption: Object) -> str:
    return annotations_of(encryption).get(names.REQUEST_ANNOTATION, "")


def is_unanswered(encryption: Object) -> bool:
    return bool(request_of(encryption) != dig(encryption, "status.observedRequest", ""))


def own_conditions(encryption: Object, findings: dict[str, Finding | None]) -> list[Object]:
    return [c for c in conditions.updated(encryption, findings) if c["type"] in findings]


class StatusClient:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._written: dict[str, dict[str, Object]] = {}
        context.encryptions.listeners.append(self._forget)

    async def apply(self, encryption: Object, writer: str, status: Object) -> None:
        """What the writer had, and now leaves out, is removed."""
        uid = encryption["metadata"]["uid"]
        written = self._written.setdefault(uid, {})
        if written.pop(writer, None) != status:
            wanted = names.ENCRYPTION.new(
                key_of(encryption), {"uid": uid}, **pruned({"status": status})
            )
            self._context.encryptions.remember(
                await self._context.hub.apply(names.ENCRYPTION, wanted, "/status", writer)
            )
        if status:
            written[writer] = status

    def _forget(self, before: Object, after: Object) -> None:
        if (uid := dig(before, "metadata.uid")) != dig(after, "metadata.uid"):
            self._written.pop(uid, None)
