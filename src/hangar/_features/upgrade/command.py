"""hangar upgrade."""

import secrets

import click
from msgspec.structs import replace

from hangar._api.tenant import Tenant
from hangar._binaries import catalog
from hangar._binaries.catalog import minor_of
from hangar._client import jobs, output, tenants, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._features.upgrade import plan
from hangar._features.upgrade.resource import ROLLING, Upgrade, UpgradeSpec
from hangar._kube.model import ObjectMeta
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError

_KEPT_SECONDS = 3600


def _version_for(session: Session, tenant: Tenant, asked: str) -> str:
    """A minor version never stands for an older patch than the tenant has."""
    minor = f"{catalog.parse_version(asked, catalog.KUBERNETES)}."
    patches = [own for own in (tenant.version, tenant.installed_version) if own.startswith(minor)]
    return max([session.resolve("kube-apiserver", asked), *patches], key=catalog.order)


def _prepare(session: Session, tenant: Tenant, versions: list[str]) -> None:
    for version in reversed(versions):  # If the target cannot be had, the rest is not built.
        session.prepare(version)
        if tenants.has_nodes(session, tenant):
            session.prepare_nodes(version)


def _submit(session: Session, key: str, spec: UpgradeSpec) -> Upgrade:
    return jobs.submit(session, Upgrade(ObjectMeta.of(f"{key}-{secrets.token_hex(4)}"), spec))


def _call_off_others(session: Session, tenant: Tenant) -> None:
    """Or one that is held up would go on later, to a version that is no longer wanted."""
    try:
        every = session.hub.read_all(Upgrade, tenant.namespace)
    except ApiError as error:
        if error.code not in (403, 404):  # Another patch takes neither that kind nor the right.
            raise
        return
    for other in every:
        if other.spec.tenant == tenant.name and not other.is_finished:
            session.hub.remove(other)
            output.say(f"This replaces {other.title}, which was going to {other.spec.version}.")


def _has_begun(job: Upgrade) -> bool:
    return job.is_finished or job.phase == ROLLING


def _check(session: Session, tenant: Tenant, spec: UpgradeSpec) -> None:
    """Ahead of the downloads, which can take long."""
    check = _submit(session, tenant.key, replace(spec, dry_run=True))
    try:
        obstacles = jobs.finished(session, check).obstacles
    finally:
        session.hub.remove(check)
    for obstacle in obstacles:
        output.say(f"Warning: {obstacle}")
    if obstacles and not spec.force:
        raise HangarError(
            f"Tenant {tenant.short_name} uses what v{spec.version} does not support, and is "
            "unchanged. Mend that, or add --force. `hangar restart` resets the count of requests."
        )
    if not obstacles and tenant.serves:
        output.say(f"It uses no API that v{spec.version} removes.")


def _set_version(session: Session, tenant: Tenant, version: str, *, dry_run: bool) -> None:
    """For another patch, and for a tenant that does not run."""
    changes = {"spec": {"kubernetes": {"version": f"v{version}"}}}
    try:
        session.hub.change(tenant, changes, dry_run=True)
    except ApiError as error:
        if error.code != 422:
            raise
        raise BadInput(
            f"{tenant.title} cannot go from v{tenant.installed_version} to v{version}: "
            f"{error.causes}."
        ) from error
    if dry_run:
        return output.say(f"It would go to v{version}.")
    _prepare(session, tenant, [version])
    _call_off_others(session, tenant)
    session.hub.change(tenant, changes)
    if session.waits and tenant.is_stopped:
        waiting.until_stopped(session, tenant.key)
        output.say(f"Tenant {tenant.short_name} is stopped, and will start on v{version}.")
    elif session.waits:
        waiting.until_settled(session, Tenant, tenant.key)
        output.say(f"Tenant {tenant.short_name} runs v{version}.")
    return None


@click.command()
@options.tenant()
@click.option(
    "--kubernetes-version",
    required=True,
    metavar="V",
    help="The version to go to, such as 1.37 or 1.37.3.",
)
@click.option("--dry-run", is_flag=True, help="Only check, and show the versions on the way.")
@click.option("--force", is_flag=True, help="Go on even if it uses APIs that the target removes.")
@options.waiting
def upgrade(key: str, kubernetes_version: str, dry_run: bool, force: bool) -> None:
    """Roll a tenant and its nodes to another version of Kubernetes.

    It goes through each minor version in turn, and --timeout holds for each. First it looks for
    stored objects and recent requests in APIs that the target removes.
    """
    tenant = (session := options.session()).tenant(key)
    target, installed = _version_for(session, tenant, kubernetes_version), tenant.installed_version
    steps = minor_of(target) - minor_of(installed) if installed else 0
    if steps <= 0 or (steps == 1 and tenant.is_stopped):
        if steps:
            output.say("Warning: it is stopped, so Hangar cannot look for APIs that are removed.")
        return _set_version(session, tenant, target, dry_run=dry_run)

    tenants.running(session, key)
    *between, _ = plan.versions(installed, target)
    via = [_version_for(session, tenant, known.rpartition(".")[0]) for known in between]
    spec = UpgradeSpec(tenant.name, target, via, force, ttl_seconds_after_finished=_KEPT_SECONDS)
    _check(session, tenant, spec)
    if via or dry_run:
        output.say(
            f"It {'would go' if dry_run else 'goes'} to v{', then v'.join([*via, target])}."
        )
    if dry_run:
        return None
    _prepare(session, tenant, [*via, target])
    _call_off_others(session, tenant)
    job = _submit(session, key, spec)
    if not session.waits:  # So that `hangar wait` does not find the tenant still as it was.
        waiting.until(session, Upgrade, job.key, _has_begun, heed_stalls=True)
        return None
    waiting.until_settled(session.renewed(session.timeout * steps), Upgrade, job.key)
    return output.say(f"Tenant {tenant.short_name} runs v{target}.")
