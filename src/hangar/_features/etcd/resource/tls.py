"""Where an EtcdCluster's certificates come from."""

from typing import Annotated, Literal

from hangar._api.common import Reference
from hangar._api.schema import Int32, Schema, one_of
from hangar._kube.model import Model

_YEAR = 365 * 24 * 3600
_MUTUAL = Schema(description="If it is given, clients need certificates.")


class Issuer(Reference):
    kind: Literal["Issuer", "ClusterIssuer"] = "Issuer"


class BuiltIn(Model):
    """A CA that Hangar makes for this cluster."""

    validity_seconds: Annotated[Int32, Schema(minimum=20, maximum=10 * _YEAR)] = _YEAR


class BuiltInForClients(BuiltIn):
    mutual: bool = True


class ClientIssuers(Model):
    server_issuer_ref: Issuer
    operator_client_issuer_ref: Annotated[Issuer | None, _MUTUAL] = None


class PeerIssuer(Model):
    issuer_ref: Issuer


class ClientTls(Model):
    RULES = (
        one_of("serverSecretRef", "certManager", "builtIn"),
        (
            "!has(self.operatorClientSecretRef) || has(self.serverSecretRef)",
            "operatorClientSecretRef goes with serverSecretRef",
        ),
    )

    server_secret_ref: Reference | None = None
    operator_client_secret_ref: Annotated[Reference | None, _MUTUAL] = None
    cert_manager: ClientIssuers | None = None
    built_in: BuiltInForClients | None = None

    @property
    def mutual(self) -> bool:
        return bool(
            self.operator_client_secret_ref
            or (self.cert_manager and self.cert_manager.operator_client_issuer_ref)
            or (self.built_in and self.built_in.mutual)
        )


def is_mutual(spec: str) -> str:
    """`ClientTls.mutual` in CEL."""
    client = f"{spec}.?tls.?client"
    return (
        f"({client}.?operatorClientSecretRef.hasValue() || "
        f"{client}.?certManager.?operatorClientIssuerRef.hasValue() || "
        f"{client}.?builtIn.?mutual.orValue(false))"
    )


class PeerTls(Model):
    RULES = (one_of("secretRef", "certManager", "builtIn"),)

    secret_ref: Reference | None = None
    cert_manager: PeerIssuer | None = None
    built_in: BuiltIn | None = None


class Tls(Model):
    client: ClientTls | None = None
    peer: PeerTls | None = None
