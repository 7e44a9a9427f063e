"""The KubeconfigGenerator controller: a kubeconfig Secret for each tenant that is selected."""

import asyncio
from datetime import datetime
from urllib.parse import urlsplit

from hangar._api import names
from hangar._api.kubeconfig_generator import GeneratorSpec, Subject
from hangar._controllers.context import Context, intent_of
from hangar._kube import kubeconfig
from hangar._kube.objects import (
    SECRET,
    Object,
    dig,
    encode_data,
    includes,
    is_deleting,
    key_of,
    labels_of,
    pruned,
    secret_data,
)
from hangar._kube.queue import WorkQueue
from hangar._kube.selectors import selects
from hangar._kube.verbs import ApiError
from hangar._pki.certificates import Identity
from hangar._plan import conditions, credentials, rotation
from hangar._plan.encryption import sidecars
from hangar._plan.tenant import Tenant, invalid, owned_metadata
from hangar._support import clock
from hangar._support.address import Address
from hangar._support.errors import BadInput, NotReady, Stalled, Waiting

_KEY = "value"
_MAX_ERRORS = 100


def _text(subject: Subject, tenant: Object) -> str:
    path = subject.from_definition
    value = dig(tenant, path) if path else subject.string_value
    if not (isinstance(value, str) and 0 < len(value.encode()) <= 64):
        raise invalid(f"{path or 'A stringValue'} is not a text of 1 to 64 bytes. Correct it.")
    return value


class KubeconfigGeneratorController:
    def __init__(self, context: Context) -> None:
        self.queue = WorkQueue("kubeconfiggenerator", self.reconcile)
        self._context = context
        context.generators.listeners.append(self._on_generator)
        context.tenants.listeners.append(self._on_selectable)
        context.namespaces.listeners.append(self._on_selectable)
        context.secrets.listeners.append(self._on_secret)

    def _on_generator(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            self.queue.add(key_of(before or after))

    def _on_selectable(self, before: Object, after: Object) -> None:
        if (intent_of(before), labels_of(before)) != (intent_of(after), labels_of(after)):
            self._wake_all()

    def _on_secret(self, before: Object, after: Object) -> None:
        labels = labels_of(before or after)
        if generator := labels.get(names.MANAGED_BY_LABEL):
            self.queue.add(generator)
        elif labels.get(names.COMPONENT_LABEL) in (credentials.CA, credentials.ADMIN):
            self._wake_all()

    def _wake_all(self) -> None:
        for name in self._context.generators.objects:
            self.queue.add(name)

    async def reconcile(self, name: str) -> float | None:
        context = self._context
        if not (generator := context.generators.get(name)):
            await self._withdraw(name, [])
            return None
        if names.is_paused(generator):
            return None
        failures: dict[str, NotReady] = {}
        selected: list[Object] = []
        waits = [context.policy.resync_seconds]
        try:
            spec, selected = self._selection(generator)
        except Stalled as error:
            failures[name] = error
        else:
            await self._withdraw(name, selected)
        for tenant in selected:
            try:
                if not names.is_paused(tenant):
                    renewal = await self._provide(name, spec, tenant)
                    waits.append((renewal - clock.now()).total_seconds())
            except NotReady as error:
                failures[key_of(tenant)] = error
            except ApiError as error:  # In one namespace, which must not hold up the rest.
                kind = Waiting if error.code == 409 else Stalled
                failures[key_of(tenant)] = kind(
                    "HubRefused", f"The hub refuses: {error}.", retry_after=5
                )
        waits += filter(None, (error.retry_after for error in failures.values()))
        errors = [{"resource": key, "message": str(e)} for key, e in sorted(failures.items())]
        worst = min(failures.items(), key=lambda f: isinstance(f[1], Waiting), default=None)
        obstacle = worst and type(worst[1])(worst[1].reason, f"For {worst[0]}: {worst[1]}")
        findings = conditions.readiness(obstacle, "Each selected tenant has its kubeconfig.")
        status = {
            "resources": len(selected),
            "availableResources": max(len(selected) - len(failures), 0),
            "errors": errors[:_MAX_ERRORS],
            "observedGeneration": generator["metadata"]["generation"],
            "conditions": conditions.updated(generator, findings),
        }
        await context.report(context.generators, generator, pruned(status))
        return min(waits)

    def _selection(self, generator: Object) -> tuple[GeneratorSpec, list[Object]]:
        if "spec" not in generator or len(key_of(generator)) > 63:
            raise invalid("It needs a spec, and a name of at most 63 characters. Correct it.")
        spec, namespaces = (
            GeneratorSpec.model_validate(generator["spec"]),
            self._context.namespaces,
        )
        try:
            return spec, [
                tenant
                for tenant in self._context.tenants.objects.values()
                if selects(spec.tenant_control_plane_selector, labels_of(tenant))
                and selects(
                    spec.namespace_selector,
                    labels_of(namespaces.get(tenant["metadata"]["namespace"])),
                )
                and not is_deleting(tenant)
            ]
        except ValueError as error:
            raise invalid(f"In its selectors, {error}. Correct them.") from error

    async def _withdraw(self, name: str, selected: list[Object]) -> None:
        staying = {f"{key_of(tenant)}-{name}" for tenant in selected}
        for key, secret in list(self._context.secrets.objects.items()):
            if labels_of(secret).get(names.MANAGED_BY_LABEL) == name and key not in staying:
                await self._context.hub.delete(SECRET, key, secret["metadata"]["uid"])

    async def _provide(self, name: str, spec: GeneratorSpec, resource: Object) -> datetime:
        """Returns when it is due for renewal."""
        secrets, tenant, key = (
            self._context.secrets,
            Tenant.of(resource),
            f"{key_of(resource)}-{name}",
        )
        seen = secrets.get(key) or await self._context.hub.get(SECRET, key)
        reserved = name in (
            *credentials.ROOTS,
            *credentials.LEAVES,
            credentials.DATASTORE_CONFIG,
            sidecars.SECRET,
        )
        if reserved or (seen and labels_of(seen).get(names.MANAGED_BY_LABEL) != name):
            message = f"Secret {key} is not this generator's. Give the generator another name."
            raise Stalled("NameTaken", message, retry_after=60)
        leaves = credentials.Leaves(
            tenant,
            {} if rotation.is_asked_for(seen) else {key: secret_data(seen)},
            self._context.policy.renew_within,
        )
        groups = dict.fromkeys(_text(group, resource) for group in spec.groups or [])
        identity, server = (
            Identity(_text(spec.user, resource), tuple(groups)),
            self._server(spec, tenant),
        )
        ca = self._context.ca_of(tenant.key)
        await asyncio.to_thread(leaves.kubeconfigs, key, {_KEY: server}, ca, identity)
        # Without the label of the tenant's name, which would make it one of the tenant's own.
        labels = {
            names.PROJECT_LABEL: "kamaji",
            names.MANAGED_BY_LABEL: name,
            names.MANAGED_FOR_LABEL: tenant.name,
        }
        metadata = owned_metadata(resource, "") | {"labels": labels} | rotation.stamp(seen)
        wanted = SECRET.new(key, metadata, data=encode_data(leaves.wanted[key]))
        if not includes(seen, wanted):
            hub = self._context.hub
            secrets.remember(
                await (hub.patch(SECRET, key, wanted) if seen else hub.create(SECRET, wanted))
            )
        return min(leaves.renewal_times)

    def _server(self, spec: GeneratorSpec, tenant: Tenant) -> Address:
        key, field = f"{tenant.key}-{credentials.ADMIN}", spec.control_plane_endpoint_from
        if not (admin := secret_data(self._context.secrets.get(key))):
            raise Waiting("Starting", f"Waiting for Secret {key}.")
        try:
            url = urlsplit(kubeconfig.parse(admin.get(field, b""), key).server)
            return Address(str(url.hostname), url.port or 443)
        except (BadInput, ValueError) as error:
            raise invalid(
                f"Secret {key} has no kubeconfig under {field!r}. Set controlPlaneEndpointFrom "
                "to admin.svc or admin.conf."
            ) from error
