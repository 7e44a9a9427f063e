"""The KubeconfigGenerator reconciler: a kubeconfig Secret for each tenant that is selected."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from hangar._api import names
from hangar._api.tenant import Tenant, TenantSecret, is_paused
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.watches import Watch, batched, spec_changed, watches
from hangar._features.encryption.resource import KEYRING_SECRET
from hangar._features.kubeconfig_generator.resource import (
    GeneratorError,
    GeneratorSpec,
    KubeconfigGenerator,
    Subject,
)
from hangar._features.tenant import credentials
from hangar._features.tenant.client import ca_of, data_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import IRREPLACEABLE
from hangar._kube import kubeconfig
from hangar._kube.model import Resource
from hangar._kube.models import Namespace
from hangar._kube.objects import dig
from hangar._kube.selectors import selects
from hangar._kube.verbs import ApiError
from hangar._pki.certificates import Identity
from hangar._support import clock
from hangar._support.address import Address
from hangar._support.errors import BadInput, NotReady, Stalled, Waiting, invalid

MANAGED_BY_LABEL = f"{names.KAMAJI}/managed-by"
MANAGED_FOR_LABEL = f"{names.KAMAJI}/managed-for"
_KEY = "value"
_MAX_ERRORS = 100
_RESERVED = (*IRREPLACEABLE, *credentials.LEAVES, credentials.DATASTORE_CONFIG, KEYRING_SECRET)


def _text(subject: Subject, tenant: Tenant) -> str:
    path = subject.from_definition
    value = dig(tenant.to_dict(), path) if path else subject.string_value
    if not (isinstance(value, str) and 0 < len(value.encode()) <= 64):
        raise invalid(f"{path or 'A stringValue'} is not a text of 1 to 64 bytes. Correct it.")
    return value


def _selectable_changed(resource: Resource) -> object:
    return spec_changed(resource), resource.labels


def _by_generator(secret: TenantSecret) -> list[str]:
    return [secret.labels[MANAGED_BY_LABEL]] if MANAGED_BY_LABEL in secret.labels else []


class _Provided(NamedTuple):
    inputs: object
    renew_at: datetime


@dataclass(eq=False)
class KubeconfigGeneratorReconciler(StatusReconciler[KubeconfigGenerator]):
    kind = KubeconfigGenerator

    def __post_init__(self) -> None:
        self._provided: dict[str, dict[str, _Provided]] = {}
        """By generator, and then by tenant."""

    def watches(self) -> Iterable[Watch]:
        yield batched(watches(Tenant, self._all, _selectable_changed))
        yield batched(watches(Namespace, self._all, _selectable_changed))
        yield batched(watches(TenantSecret, self._for_secret))

    def _all(self, _: Resource) -> Iterable[str]:
        return self.hub.informer(KubeconfigGenerator).objects

    def _for_secret(self, secret: TenantSecret) -> Iterable[str | None]:
        is_source = secret.labels.get(names.COMPONENT_LABEL) in (credentials.CA, credentials.ADMIN)
        return self._all(secret) if is_source else _by_generator(secret)

    def manages(self, generator: KubeconfigGenerator) -> bool:
        return not is_paused(generator)

    async def forget(self, name: str) -> None:
        await self._withdraw(name, [])
        del self._provided[name]

    async def reconcile(self, generator: KubeconfigGenerator) -> Result:
        name, status = generator.name, generator.status
        self.requeue(name, self.hub.options.resync_seconds)
        failures: dict[str, NotReady] = {}
        selected: list[Tenant] = []
        try:
            selected = self._selected(generator)
            await self._withdraw(name, selected)
        except Stalled as error:
            failures[name] = error
        for tenant in selected:
            if failure := await self._try(generator, tenant):
                failures[tenant.key] = failure
                self.requeue(name, failure.retry_after or self.hub.options.resync_seconds)
        status.resources = len(selected)
        status.available_resources = max(len(selected) - len(failures), 0)
        status.errors = [GeneratorError(key, str(e)) for key, e in sorted(failures.items())][
            :_MAX_ERRORS
        ]
        status.observed_generation = generator.metadata.generation
        for key, worst in sorted(failures.items(), key=lambda one: isinstance(one[1], Waiting)):
            raise type(worst)(worst.reason, f"For {key}: {worst}")
        return Result("Each selected tenant has its kubeconfig.")

    def _selected(self, generator: KubeconfigGenerator) -> list[Tenant]:
        if not (spec := generator.spec) or len(generator.name) > 63:
            raise invalid("It needs a spec, and a name of at most 63 characters. Correct it.")
        labels = {namespace.name: namespace.labels for namespace in self.hub.list(Namespace)}
        try:
            return [
                tenant
                for tenant in self.hub.list(Tenant)
                if selects(spec.tenant_control_plane_selector, tenant.labels)
                if selects(spec.namespace_selector, labels.get(tenant.namespace, {}))
                if not tenant.is_deleting
            ]
        except ValueError as error:
            raise invalid(f"In its selectors, {error}. Correct them.") from error

    async def _withdraw(self, name: str, selected: list[Tenant]) -> None:
        staying = {f"{tenant.key}-{name}" for tenant in selected}
        known = self._provided.get(name, {})
        self._provided[name] = {one.key: known[one.key] for one in selected if one.key in known}
        for key in self.hub.informer(TenantSecret).index_keys(_by_generator, name) - staying:
            secret = self.hub.get(TenantSecret, key)
            if secret and _by_generator(secret) == [name]:
                await self.hub.delete(secret)

    async def _try(self, generator: KubeconfigGenerator, tenant: Tenant) -> NotReady | None:
        """Trouble in one namespace must not hold up the rest."""
        if is_paused(tenant) or not generator.spec:
            return None
        name, secrets = generator.name, self.hub.informer(TenantSecret)
        sources = (f"{tenant.key}-{one}" for one in (credentials.CA, credentials.ADMIN, name))
        inputs = (
            generator.spec,
            tenant.metadata.resource_version,
            *map(secrets.version_of, sources),
        )
        last = self._provided[name].get(tenant.key)
        try:
            if not (last and inputs[-1]) or last.inputs != inputs or last.renew_at <= clock.now():
                last = _Provided(inputs, await self._provide(name, generator.spec, tenant))
                self._provided[name][tenant.key] = last
            self.requeue(name, (last.renew_at - clock.now()).total_seconds())
        except NotReady as error:
            return error
        except ApiError as error:
            kind = Waiting if error.code == 409 else Stalled
            return kind("HubRefused", f"The hub refuses: {error}.", retry_after=5)
        return None

    async def _provide(self, name: str, spec: GeneratorSpec, tenant: Tenant) -> datetime:
        """Returns when it is to be renewed."""
        hub, config, key = self.hub, TenantConfig.of(tenant), f"{tenant.key}-{name}"
        seen = hub.get(TenantSecret, key) or await hub.read(TenantSecret, key)
        if name in _RESERVED or (seen and seen.labels.get(MANAGED_BY_LABEL) != name):
            message = f"Secret {key} is not this generator's. Give the generator another name."
            raise Stalled("NameTaken", message, retry_after=60)
        held = {key: seen.data} if seen and not credentials.asks_for_rotation(seen) else {}
        leaves = credentials.Leaves(config, held, hub.options.renew_within)
        groups = dict.fromkeys(_text(group, tenant) for group in spec.groups)
        identity, server = (
            Identity(_text(spec.user, tenant), tuple(groups)),
            self._server(spec, tenant),
        )
        await asyncio.to_thread(
            leaves.kubeconfigs, key, {_KEY: server}, ca_of(hub, tenant.key), identity
        )
        metadata = tenant.owned(name)
        # Without the label of the tenant's name, which would make it one of the tenant's own.
        metadata.labels = {
            names.PROJECT_LABEL: "kamaji",
            MANAGED_BY_LABEL: name,
            MANAGED_FOR_LABEL: tenant.name,
        }
        metadata.annotations = credentials.rotation_stamp(seen)
        await hub.ensure(TenantSecret(metadata, leaves.wanted[key]), seen)
        return min(leaves.renewal_times)

    def _server(self, spec: GeneratorSpec, tenant: Tenant) -> Address:
        key, entry = f"{tenant.key}-{credentials.ADMIN}", spec.control_plane_endpoint_from
        if not (admin := data_of(self.hub, tenant.key, credentials.ADMIN)):
            raise Waiting("Starting", f"Waiting for Secret {key}.")
        try:
            url = urlsplit(kubeconfig.parse(admin.get(entry, b""), key).server)
            return Address(str(url.hostname), url.port or 443)
        except (BadInput, ValueError) as error:
            raise invalid(
                f"Secret {key} has no kubeconfig under {entry!r}. Set controlPlaneEndpointFrom "
                "to admin.svc or admin.conf."
            ) from error
