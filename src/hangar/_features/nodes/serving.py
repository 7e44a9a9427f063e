"""Approves the serving certificates of local kubelets, so that metrics-server can verify them."""

from cryptography import x509

from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.plan import NodePlanner
from hangar._kube.models import CertificateSigningRequest
from hangar._pki.certificates import Identity

_SIGNER = "kubernetes.io/kubelet-serving"
_APPROVED = {
    "type": "Approved",
    "status": "True",
    "reason": "LocalNode",
    "message": "It names only the local node that asks for it.",
}


def asks_only_for(request: CertificateSigningRequest, own: Identity) -> bool:
    """Any other name would let a node pass for another, or for the API server."""
    try:
        parsed = x509.load_pem_x509_csr(request.spec.request)
        named = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return parsed.subject == own.subject and set(named) <= set(own.alternative_names)
    except (ValueError, x509.DuplicateExtension, x509.ExtensionNotFound):
        return False


async def approve(cache: TenantCache, planner: NodePlanner) -> None:
    numbers = {f"system:node:{name}": number for number, name in planner.possible()}
    for request in list(cache.requests.objects.values()):
        number = numbers.get(request.spec.username)
        if request.spec.signer_name != _SIGNER or request.status.conditions:
            continue
        if number in cache.numbers and asks_only_for(request, planner.identity(number)):
            changes = {"metadata": {"uid": request.uid}, "status": {"conditions": [_APPROVED]}}
            written = await cache.client.patch(
                request.KIND, request.name, changes, part="/approval"
            )
            cache.requests.remember(written)
