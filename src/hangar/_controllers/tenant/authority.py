"""A rotation of the CA, as part of a tenant's pass."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import datetime, timedelta

from hangar._api import names
from hangar._controllers.tenant.owned import Owned
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    key_of,
    labels_of,
    pruned,
    secret_data,
)
from hangar._kube.verbs import ApiError, Unreachable
from hangar._pki import lineage, trust
from hangar._plan import ca_rotation
from hangar._plan.credentials import CA, SERVICE_ACCOUNT_KEY
from hangar._plan.nodes import NUMBER_LABEL
from hangar._plan.tenant import Tenant
from hangar._support import clock
from hangar._support.errors import Waiting

_MAX_LISTED = 50
# A client reads its token's file once a minute.
_TOKENS_READ = timedelta(seconds=80)
_TOKENS_LAST = timedelta(hours=1)
_SIGNING_REQUEST = Kind(
    "certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", False
)
_FOR_AGGREGATED_SERVERS = "kube-system/extension-apiserver-authentication"


async def _every(client: Client, kind: Kind, selector: str = "") -> AsyncIterator[Object]:
    async for page in client.pages(kind, fieldSelector=selector):
        for item in page["items"]:
            yield item


class CaRotation:
    def __init__(self, tenant: Tenant, owned: Owned, status: Object) -> None:
        self._tenant = tenant
        self._owned = owned
        self._status = status
        self._request = annotations_of(tenant.resource).get(names.ROTATE_CA_ANNOTATION, "")
        answered = self._request == dig(status, "caRotation.observedRequest", "")
        self._wish = "" if answered else self._request.partition("-")[0]

    @property
    def _ca(self) -> dict[str, bytes]:
        return self._owned.secrets[CA]

    @property
    def phase(self) -> str:
        return lineage.Record.of(self._ca).phase

    @property
    def needs_tenant(self) -> bool:
        """Not while it waits for its user, who has been told what depends on the old keys."""
        told = "dependentCount" in self._status.get("caRotation", {}) and not self._wish
        return self.phase != "Complete" and not (self.phase == "Waiting" and told)

    async def prepare(self) -> None:
        """Before anything is planned from the roots."""
        if self._wish == "start" and self.phase == "Complete":
            if own := self._owned.users_own(CA, SERVICE_ACCOUNT_KEY):
                self._answer(f"Secret {own[0]} is your own, so its key is yours to replace.")
            else:
                algorithm = self._tenant.key_algorithm
                await self._enter(
                    await asyncio.to_thread(ca_rotation.started, self._ca, algorithm)
                )
                self._answer()
        elif self._wish == "start":
            if self.phase != "Finishing":
                self._answer()
        elif self._wish not in ("", "finish", "force"):
            self._answer(f"{names.ROTATE_CA_ANNOTATION} takes start, finish or force.")
        elif self._wish and self.phase in ("Finishing", "Complete"):
            self._answer()
        held = self._owned.secrets[SERVICE_ACCOUNT_KEY]
        if (wanted := ca_rotation.service_account_keys(held, self._ca)) != held:
            await self._owned.replace_root(SERVICE_ACCOUNT_KEY, wanted)
        self._note()

    async def advance(self, connect: Callable[[], Awaitable[Client]] | None) -> float | None:
        """Once every replica has the roots. A tenant that is stopped has nothing to connect to."""
        if self.phase == "Complete":
            return None
        try:
            if self.phase == "Waiting":
                return await self._wait(connect)
            if self.phase == "Finishing":
                if not connect:
                    return None
                # An API server only ever adds to this.
                only_new = {"data": {"client-ca-file": lineage.trusted(self._ca).decode()}}
                async with await connect() as client:
                    await client.patch(objects.CONFIG_MAP, _FOR_AGGREGATED_SERVERS, only_new)
        except (ApiError, Unreachable) as error:
            message = f"Waiting for the tenant's API: {error}."
            raise Waiting("Bootstrapping", message, retry_after=1) from error
        await self._enter(await asyncio.to_thread(ca_rotation.once_rolled, self._ca))
        return 0

    async def _wait(self, connect: Callable[[], Awaitable[Client]] | None) -> float:
        dependents = None
        waited = clock.now() - datetime.fromisoformat(lineage.Record.of(self._ca).since)
        if connect and self._wish != "force":
            async with await connect() as client:
                dependents = await self._nodes(client, waited) + await self._tokens(client)
                has_nodes = (await client.list(objects.NODE, limit=1))["items"]
            self._status["caRotation"].update(
                dependents=dependents[:_MAX_LISTED], dependentCount=len(dependents)
            )
            if self._wish == "finish" and not dependents and has_nodes and waited < _TOKENS_READ:
                return 1
        if self._wish == "force" or (self._wish == "finish" and dependents == []):
            await self._enter(ca_rotation.finishing(self._ca))
            self._answer()
            return 0
        if self._wish == "finish":
            self._answer(
                f"{len(dependents)} still depend on the old keys."
                if dependents
                else "It is stopped, so what depends on the old keys is unknown."
            )
        return 1 if waited < timedelta(minutes=1) and dependents else 60

    async def _nodes(self, client: Client, waited: timedelta) -> list[str]:
        """A Node does not show its certificate, and its request for one is kept for an hour."""
        record, renewed, others = lineage.Record.of(self._ca), set(), []
        kubelets = "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet"
        async for request in _every(client, _SIGNING_REQUEST, kubelets):
            issued = base64.b64decode(dig(request, "status.certificate", ""))
            if trust.is_signed_by(issued, self._ca["ca.crt"]):
                renewed.add(trust.common_name(issued))
        async for node in _every(client, objects.NODE):
            if annotations_of(node).get(names.CA_ANNOTATION) == record.current:
                # A local node's kubelet has restarted, and so has fetched them again.
                if waited < _TOKENS_LAST and NUMBER_LABEL not in labels_of(node):
                    others.append(f"The tokens of pods on {key_of(node)}, for up to an hour")
                continue
            if f"system:node:{key_of(node)}" in renewed:
                seen = {"metadata": {"annotations": {names.CA_ANNOTATION: record.current}}}
                await client.patch(objects.NODE, key_of(node), seen)
            others.append(f"Node {key_of(node)}")
        return others

    async def _tokens(self, client: Client) -> list[str]:
        signer = self._owned.secrets[SERVICE_ACCOUNT_KEY]["sa.key"]
        return [
            f"Secret {key_of(secret)}"
            async for secret in _every(
                client, objects.SECRET, "type=kubernetes.io/service-account-token"
            )
            if (token := secret_data(secret).get("token"))
            and not ca_rotation.has_signed(signer, token)
        ]

    async def _enter(self, ca: dict[str, bytes]) -> None:
        await self._owned.replace_root(CA, ca)
        self._note()

    def _note(self) -> None:
        record = lineage.Record.of(self._ca)
        if record.since or "caRotation" in self._status:
            section = self._status.setdefault("caRotation", {})
            if section.get("phase") != record.phase:
                kept = pruned({"observedRequest": section.get("observedRequest")})
                self._status["caRotation"] = kept | {"phase": record.phase}

    def _answer(self, refusal: str = "") -> None:
        self._wish = ""
        section = self._status.setdefault("caRotation", {"phase": self.phase})
        section.pop("refusal", None)
        section.update(pruned({"observedRequest": self._request, "refusal": refusal}))
