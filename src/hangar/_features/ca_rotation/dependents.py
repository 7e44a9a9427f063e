"""What in a tenant would stop working without its former CA and ServiceAccount key."""

from datetime import timedelta

from hangar._features.ca_rotation.resource import CA_ANNOTATION
from hangar._features.nodes.resource import NUMBER_LABEL
from hangar._features.simulated_nodes.resource import NOT_SIMULATED
from hangar._features.tenant.credentials import Data
from hangar._kube.client import Client
from hangar._kube.models import CertificateSigningRequest, Node, Secret
from hangar._pki import keys, lineage, trust

_TOKENS_LAST = timedelta(hours=1)


async def nodes(client: Client, ca: Data, waited: timedelta) -> list[str]:
    """A Node does not show its certificate, and its request for one is kept for an hour."""
    current, found = lineage.Record.of(ca).current, []
    kubelets = "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet"
    renewed = {
        trust.common_name(request.status.certificate)
        for request in await client.read_all(CertificateSigningRequest, fieldSelector=kubelets)
        if trust.is_signed_by(request.status.certificate, ca["ca.crt"])
    }
    for node in await client.read_all(Node, labelSelector=NOT_SIMULATED):
        if node.annotations.get(CA_ANNOTATION) != current:
            if f"system:node:{node.name}" in renewed:
                seen = {"metadata": {"annotations": {CA_ANNOTATION: current}}}
                await client.patch(Node.KIND, node.name, seen)
            found.append(f"Node {node.name}")
        # A local node's kubelet has restarted, and so has fetched the tokens again.
        elif waited < _TOKENS_LAST and NUMBER_LABEL not in node.labels:
            found.append(f"The tokens of pods on {node.name}, for up to an hour")
    return found


async def tokens(client: Client, signer: bytes) -> list[str]:
    stored = await client.read_all(
        Secret, fieldSelector="type=kubernetes.io/service-account-token"
    )
    return [
        f"Secret {secret.key}"
        for secret in stored
        if (token := secret.data.get("token")) and not keys.has_signed(signer, token)
    ]
