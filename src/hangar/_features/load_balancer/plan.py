"""Which address each Service gets, and to which node this machine routes it."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._kube.models import EndpointSlice, Service
from hangar._local_cluster import LOAD_BALANCER_NUMBERS, Subnet

GIVEN_ANNOTATION = f"{names.HANGAR}/load-balancer-addresses"
"""It tells ours from those of another controller after the nodes have got a new subnet."""
_SERVICE_LABEL = "kubernetes.io/service-name"


class Assignment(NamedTuple):
    service: Service
    addresses: list[str]
    objection: str = ""


def addresses_of(service: Service) -> list[str]:
    return [one.ip or one.hostname for one in service.status.load_balancer.ingress]


def _is_ours(service: Service, own_addresses: Container[str]) -> bool:
    if service.spec.type != "LoadBalancer" or service.spec.load_balancer_class:
        return False
    held = addresses_of(service)
    was_given = ",".join(held) == service.annotations.get(GIVEN_ANNOTATION)
    return was_given or all(address in own_addresses for address in held)


def assign(services: Iterable[Service], subnet: Subnet) -> list[Assignment]:
    """A Service keeps its address. In both IP families, it has the same number."""
    numbers = {subnet.address(n, family): n for n in LOAD_BALANCER_NUMBERS for family in (4, 6)}
    every = sorted(services, key=lambda service: (service.created_at, service.key))
    ours = [service for service in every if _is_ours(service, numbers)]
    foreign = (
        address for one in every if not _is_ours(one, numbers) for address in addresses_of(one)
    )
    free = set(LOAD_BALANCER_NUMBERS) - {numbers.get(address) for address in foreign}
    chosen: dict[str, int] = {}

    def give(service: Service, number: int | None) -> None:
        if number in free and service.key not in chosen:
            free.remove(number)
            chosen[service.key] = number

    for service in ours:
        held = numbers.get(next(iter(addresses_of(service)), ""))
        if not (asked := service.spec.load_balancer_ip) or numbers.get(asked) == held:
            give(service, held)
    for service in ours:
        give(service, numbers.get(service.spec.load_balancer_ip))
    for service in ours:
        if not service.spec.load_balancer_ip:
            give(service, min(free, default=None))

    span = " to ".join(subnet.address(LOAD_BALANCER_NUMBERS[end]) for end in (0, -1))
    assignments = []
    for service in ours:
        if number := chosen.get(service.key):
            families = [int(name[-1]) for name in service.spec.ip_families] or [4]
            assignments.append(Assignment(service, [subnet.address(number, f) for f in families]))
        elif service.spec.load_balancer_ip:
            objection = f"loadBalancerIP is not a free address from {span}. Choose one, or none."
            assignments.append(Assignment(service, [], objection))
        else:
            objection = f"Every address from {span} is taken. Delete another LoadBalancer."
            assignments.append(Assignment(service, [], objection))
    return assignments


def withdraw(assignments: Iterable[Assignment]) -> list[Assignment]:
    """Only from those that say that we gave it, as another controller may use the same range."""
    services = (one.service for one in assignments)
    return [
        Assignment(service, [])
        for service in services
        if service.annotations.get(GIVEN_ANNOTATION) == ",".join(addresses_of(service))
    ]


def is_local(service: Service) -> bool:
    return service.spec.external_traffic_policy == "Local"


def node_for(service: Service, slices: Iterable[EndpointSlice], nodes: Sequence[str]) -> str:
    """The first of `nodes` at which kube-proxy would not drop its traffic."""
    serving = {
        endpoint.node_name
        for one in slices
        if (one.namespace, one.labels.get(_SERVICE_LABEL)) == (service.namespace, service.name)
        for endpoint in one.endpoints or ()
        if endpoint.conditions.ready is not False
    }
    return next((node for node in nodes if node in serving and is_local(service)), nodes[0])
