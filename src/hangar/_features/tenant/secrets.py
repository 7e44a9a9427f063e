"""The Secrets and ConfigMaps that a tenant has in the hub."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hangar._api.tenant import (
    FINALIZER,
    PROTECTED_ANNOTATION,
    Tenant,
    TenantConfigMap,
    TenantSecret,
    is_paused,
)
from hangar._controller.hub import HubClient
from hangar._features.tenant import credentials
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import IRREPLACEABLE, RETENTION_FINALIZER, Data, Leaves
from hangar._features.tenant.placement import Placement
from hangar._features.tenant.plan.control_plane import EGRESS_CONFIG_MAP
from hangar._kube.model import Resource
from hangar._kube.models import Secret
from hangar._kube.objects import encode_data
from hangar._kube.verbs import ApiError
from hangar._pki import lineage
from hangar._support.errors import Stalled
from hangar._support.tasks import together
from hangar._workload import Exposure, File

KUBEADM_CONFIG = "kubeadmconfig"
_KAMAJIS_FINALIZER = f"{FINALIZER}/datastore-secret"


async def replace_root(hub: HubClient, secret: TenantSecret, data: Data) -> TenantSecret:
    """Also removes what a rotation had added to it."""
    changes = {"data": dict.fromkeys(lineage.KEYS) | encode_data(data)}
    return await hub.patch(secret, changes, if_unchanged=True)


class OwnedSecrets:
    def __init__(self, hub: HubClient, tenant: Tenant) -> None:
        self.data: dict[str, Data] = {}
        """What each Secret holds, once it has been ensured."""
        self.new_roots: Mapping[str, Data] = {}
        """To use in place of fresh keys, for the roots that are missing."""
        self._seen: dict[str, TenantSecret | None] = {}
        """The Secrets from which that was planned, so that no later change is overwritten."""
        self._hub = hub
        self._tenant = tenant

    @property
    def unrotated_roots(self) -> list[str]:
        roots = filter(None, map(self._cached, credentials.ROOTS))
        return [f"Secret {root.key}" for root in roots if credentials.asks_for_rotation(root)]

    def has(self, part: str) -> bool:
        return self._cached(part) is not None

    def users_own(self, *parts: str) -> list[str]:
        return [self._key(part) for part in parts if not self._owner_uids(self._cached(part))]

    async def ensure_roots(self, algorithm: str | None) -> None:
        await together(self._ensure_root(part, algorithm) for part in credentials.ROOTS)

    async def replace_root(self, part: str, data: Data) -> None:
        seen = self._seen[part]
        assert seen
        self._seen[part], self.data[part] = await replace_root(self._hub, seen, data), data

    async def read_roots(self) -> None:
        """For a tenant that must have them already."""
        for part in credentials.ROOTS:
            secret = await self._hub.read(Secret, self._key(part))
            self.data[part] = self._complete(part, secret.data if secret else {})

    async def plan_leaves(
        self, tenant: TenantConfig, exposure: Exposure, placement: Placement
    ) -> Leaves:
        config = credentials.DATASTORE_CONFIG
        self._seen |= (
            seen := {part: self._cached(part) for part in (*credentials.LEAVES, config)}
        )
        current = {
            part: secret.data
            for part, secret in seen.items()
            if secret and not credentials.asks_for_rotation(secret)
        }
        paused = [part for part, secret in seen.items() if secret and is_paused(secret)]
        leaves = Leaves(tenant, current, self._hub.options.renew_within, paused)
        signer, user = placement.driver.authority, placement.account.user
        # In a thread, as RSA keys take long enough to hold up other tenants.
        await asyncio.to_thread(credentials.plan_leaves, leaves, exposure, self.data, signer, user)
        if placement.copied_tls:
            leaves.wanted[credentials.DATASTORE_CERTIFICATE] = placement.copied_tls
        leaves.wanted[config] = placement.config(current.get(config, {}))
        return leaves

    async def write_leaves(self, leaves: Leaves) -> None:
        asked = {
            part: "it was asked for"
            for part in credentials.LEAVES
            if part in leaves.wanted and credentials.asks_for_rotation(self._seen[part])
        }
        await together(self._write_leaf(part, data) for part, data in leaves.wanted.items())
        for part, why in (leaves.reissued | asked).items():
            message = f"Issued the certificate in Secret {self._key(part)} again: {why}."
            await self._hub.event(self._tenant, "CertificateIssued", message)

    async def ensure_config_map(self, part: str, data: dict[str, str]) -> str:
        wanted = TenantConfigMap(self._tenant.owned(part), data)
        await self._hub.ensure(wanted, self._hub.get(TenantConfigMap, wanted.key), apply=True)
        return wanted.name

    async def config_file(self, part: str, name: str, text: str) -> File:
        """A file for the replicas, from a ConfigMap of its own."""
        source = await self.ensure_config_map(part, {name: text}), name
        return File(name, text.encode(), source, from_config_map=True)

    async def delete_all(self) -> None:
        """The garbage collector would, but later: a tenant of the same name could come first."""
        hub = self._hub
        if config := self._cached(credentials.DATASTORE_CONFIG):
            await hub.set_finalizer(config, _KAMAJIS_FINALIZER, present=False)
        for secret in filter(None, map(self._cached, IRREPLACEABLE)):
            if PROTECTED_ANNOTATION in secret.annotations:
                secret = await hub.annotate(secret, {PROTECTED_ANNOTATION: None})
            await hub.set_finalizer(secret, RETENTION_FINALIZER, present=False)
        parts = (*IRREPLACEABLE, *credentials.LEAVES, credentials.DATASTORE_CONFIG)
        await self.delete(parts, [KUBEADM_CONFIG, EGRESS_CONFIG_MAP])

    async def delete(self, secrets: Iterable[str], config_maps: Iterable[str] = ()) -> None:
        found = [
            *(self._hub.get(TenantSecret, self._key(part)) for part in secrets),
            *(self._hub.get(TenantConfigMap, self._key(part)) for part in config_maps),
        ]
        ours = [one for one in found if self._tenant.uid in self._owner_uids(one)]
        await together(map(self._hub.delete, ours))

    def _key(self, part: str) -> str:
        return f"{self._tenant.key}-{part}"

    def _cached(self, part: str) -> TenantSecret | None:
        secret = self._hub.get(TenantSecret, self._key(part))
        return None if self._is_left_over(secret) else secret

    def _is_left_over(self, secret: Secret | None) -> bool:
        """Whether an earlier tenant of this name has left it behind."""
        owners = self._owner_uids(secret)
        return bool(owners) and self._tenant.uid not in owners

    def _owner_uids(self, resource: Resource | None) -> list[str]:
        """Of tenants with this name. A copy of another tenant's Secret is the user's own."""
        ours = Tenant.KIND.name, self._tenant.name
        owners = resource.metadata.owner_references if resource else []
        return [owner.uid for owner in owners if (owner.kind, owner.name) == ours]

    async def _write_leaf(self, part: str, data: Data) -> None:
        wanted, seen = TenantSecret(self._tenant.owned(part), data), self._seen[part]
        wanted.metadata.annotations = credentials.rotation_stamp(seen)
        if part in credentials.LEAVES:
            wanted.labels[credentials.LIFECYCLE_LABEL] = (
                "kubeconfig" if "kubeconfig" in part else "x509"
            )
        if part == credentials.KONNECTIVITY_CERTIFICATE:
            wanted.type = "kubernetes.io/tls"
        await self._hub.ensure(wanted, seen, apply=True)
        self.data[part] = data

    async def _find_root(self, part: str, algorithm: str | None) -> TenantSecret:
        hub, secret = self._hub, self._cached(part)
        if not (secret or self._tenant.conditions):
            with suppress(ApiError):  # Few new tenants bring their own, so this saves a look.
                return await self._create_root(part, algorithm)
        # One that the user supplies has no label yet, so it is not in the cache.
        secret = secret or await hub.read(TenantSecret, self._key(part))
        if secret and self._is_left_over(secret):
            await hub.delete(await hub.set_finalizer(secret, RETENTION_FINALIZER, present=False))
            secret = None
        return secret or await self._create_root(part, algorithm)

    async def _ensure_root(self, part: str, algorithm: str | None) -> None:
        secret = await self._find_root(part, algorithm)
        self.data[part] = data = await asyncio.to_thread(self._complete, part, secret.data)
        wanted = TenantSecret(self._tenant.owned(part), data)
        if not secret.is_deleting:
            finalizers = [*secret.metadata.finalizers, RETENTION_FINALIZER]
            wanted.metadata.finalizers = list(dict.fromkeys(finalizers))
        if not self._owner_uids(secret):
            # It stays the user's: deleting the tenant spares it, and no key of it changes.
            wanted.metadata.owner_references = []
            is_fixed = secret.immutable or (part == credentials.CA and "ca.key" not in secret.data)
            wanted.data = secret.data if is_fixed else data | secret.data
        secret = await self._hub.ensure(wanted, secret)
        protected = self._tenant.is_switched_on(PROTECTED_ANNOTATION)
        if protected != (PROTECTED_ANNOTATION in secret.annotations):
            mark = {PROTECTED_ANNOTATION: "true" if protected else None}
            secret = await self._hub.annotate(secret, mark, if_unchanged=True)
        self._seen[part] = secret

    def _complete(self, part: str, held: Data) -> Data:
        root = credentials.ROOTS[part]
        try:
            return root.complete(held)
        except ValueError as error:
            remedy = "correct it, or delete it to have a new one made" if held else "restore it"
            raise Stalled(
                "InvalidSecret",
                f"Secret {self._key(part)} is unusable: {error}. It needs {root.needs}. Hangar "
                f"never overwrites it: {remedy}.",
                retry_after=2,
            ) from error

    async def _create_root(self, part: str, algorithm: str | None) -> TenantSecret:
        root, metadata = credentials.ROOTS[part], self._tenant.owned(part)
        data = self.new_roots.get(part) or await asyncio.to_thread(root.create, algorithm)
        data = root.complete(data)
        metadata.finalizers = [RETENTION_FINALIZER]
        # Created and not applied: if somebody else was quicker, theirs must stay.
        secret = await self._hub.create(TenantSecret(metadata, data))
        if self._tenant.has_certificates:
            message = (
                f"Secret {secret.key} was missing, and has a new key. "
                "Whatever trusted the old one needs new credentials."
            )
            await self._hub.event(self._tenant, "KeyReplaced", message, warning=True)
        return secret
