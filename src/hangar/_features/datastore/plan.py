"""Which DataStores take a tenant, and which of them it goes to."""

import re
from collections import Counter
from collections.abc import Iterable

from hangar._api.datastore import (
    CORDON_ANNOTATION,
    ISOLATED,
    PLAIN_TEXT,
    PLAIN_TEXT_ANNOTATION,
    TLS,
    UNISOLATED_ANNOTATION,
    DataStore,
)
from hangar._api.tenant import Tenant
from hangar._features.retention.resource import CAPACITY_ANNOTATION
from hangar._features.tenant.plan import kine
from hangar._kube import selectors
from hangar._storage.base import Account
from hangar._support import quantity
from hangar._support.errors import Stalled, invalid


def why_closed(datastore: DataStore | None) -> Stalled | None:
    """Why it takes no new tenants."""
    if not datastore:
        return None
    name, tls = datastore.name, datastore.condition(TLS)
    if datastore.is_deleting:
        return Stalled("DataStoreDeleting", f"DataStore {name} is being deleted. Choose another.")
    if datastore.is_draining or datastore.is_switched_on(CORDON_ANNOTATION):
        message = f"DataStore {name} is cordoned. Choose another, or uncordon it."
        return Stalled("DataStoreCordoned", message, retry_after=2)
    if tls and tls.reason == PLAIN_TEXT and not datastore.allows_plain_text:
        message = (
            f"DataStore {name} is reached in plain text, so it takes no new tenants. Turn on TLS "
            f"in the server, or annotate the DataStore with {PLAIN_TEXT_ANNOTATION}=true."
        )
        return Stalled(PLAIN_TEXT, message, retry_after=2)
    return None


def why_unshareable(datastore: DataStore | None) -> Stalled | None:
    """Why it takes no second tenant."""
    if not (datastore and (isolated := datastore.last_condition(ISOLATED))) or isolated.holds:
        return None
    if datastore.annotations.get(UNISOLATED_ANNOTATION, "").lower() == "true":
        return None
    return Stalled(
        "DataStoreNotIsolated",
        f"DataStore {datastore.name} holds another tenant's data, and cannot keep tenants "
        f"apart. {isolated.message} Choose another DataStore. If its tenants trust each other, "
        f"its owner can annotate it with {UNISOLATED_ANNOTATION}=true.",
        retry_after=2,
    )


def capacity_of(datastore: DataStore, reported: int | None) -> int | None:
    """In bytes, if its server or its owner tells."""
    stated = quantity.parse(datastore.annotations.get(CAPACITY_ANNOTATION, ""))
    return min(filter(None, [stated, reported]), default=None)


def least_loaded(datastores: Iterable[DataStore], selector: str, load: Counter[str]) -> str:
    """By tenants, and then by bytes."""
    try:
        matches = selectors.parse(selector)
    except ValueError as error:
        raise invalid(
            f"The datastore selector {error}. Write one such as tier=gold,region!=east."
        ) from error
    able = [
        (load[found.name], found.status.size_bytes or 0, found.name)
        for found in datastores
        if matches(found.labels) and found.is_ready and not why_closed(found)
        if not (load[found.name] and why_unshareable(found))
    ]
    if not able:
        which = f" that matches {selector!r}" if selector else ""
        raise Stalled(
            "NoDataStore",
            f"No DataStore{which} is Ready and takes tenants. See `hangar datastore list`.",
            retry_after=2,
        )
    return min(able)[2]


def overrides_of(tenant: Tenant) -> dict[str, str]:
    """For each resource in spec.dataStoreOverrides, its DataStore."""
    for number, override in enumerate(tenant.spec.data_store_overrides):
        if not (override.data_store and re.fullmatch("[-.a-z0-9]*/[a-z0-9]+", override.resource)):
            raise invalid(
                f"spec.dataStoreOverrides[{number}] needs a dataStore, and a resource as "
                "group/plural, such as /events or apps/deployments. Correct it."
            )
    return {one.resource: one.data_store for one in tenant.spec.data_store_overrides}


def recorded_account(tenant: Tenant) -> Account | None:
    storage = tenant.status.storage
    if not (storage.setup.schema and storage.setup.user):
        return None
    # Hangar records the prefix of every tenant on kine, and Kamaji of none.
    on_kine = storage.driver not in ("", "etcd")
    prefix = storage.prefix or kine.kamajis_prefix(tenant) if on_kine else ""
    return Account(storage.setup.schema, storage.setup.user, prefix)


def unmet_wish(tenant: Tenant, account: Account) -> Stalled | None:
    spec = tenant.spec
    for name, wish, value in (
        ("dataStoreSchema", spec.data_store_schema, account.schema),
        ("dataStoreUsername", spec.data_store_username, account.user),
    ):
        if wish not in ("", value):
            return Stalled(
                "MoveNotSupported",
                f"spec.{name} cannot change, so the tenant goes on using {value}. Create "
                "another tenant.",
            )
    return None
