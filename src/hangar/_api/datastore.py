"""DataStore."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from msgspec import field

from hangar._api import names
from hangar._api.network import DNS_NAME
from hangar._api.schema import Schema
from hangar._kube.model import CustomResource, Model, Status
from hangar._kube.objects import Kind

DEFAULT_DATASTORE = "default"
DEFAULT_DATASTORE_SECRET = "datastore-default"

MADE_FOR_ANNOTATION = f"{names.HANGAR}/etcd-cluster"
"""On a DataStore: the EtcdCluster that has made it."""
CORDON_ANNOTATION = f"{names.HANGAR}/cordoned"
DRAIN_ANNOTATION = f"{names.HANGAR}/drain"
PLAIN_TEXT_ANNOTATION = f"{names.HANGAR}/allow-plain-text"
UNISOLATED_ANNOTATION = f"{names.HANGAR}/allow-unisolated-tenants"

TLS = "TLS"
PLAIN_TEXT = "PlainText"
ISOLATED = "Isolated"
WATCH_PROGRESS = "WatchProgress"


class SecretReference(Model):
    key_path: Annotated[str, Schema(minLength=1)]
    name: str = ""
    namespace: str = ""


class Content(Model):
    """A value, either in place as base64 or as one key of a Secret."""

    content: Annotated[str, Schema(format="byte")] = ""
    secret_reference: SecretReference | None = None


class BasicAuth(Model):
    username: Content
    password: Content


class CertificateAuthority(Model):
    certificate: Content
    private_key: Content | None = None


class ClientCertificate(Model):
    certificate: Content
    private_key: Content


class TlsConfig(Model):
    certificate_authority: CertificateAuthority
    client_certificate: ClientCertificate | None = None


_Endpoint = Annotated[
    str,
    Schema(
        (
            rf"self.matches('^({DNS_NAME}[.]?|\\[[0-9a-fA-F:.]+\\]):[0-9]{{1,5}}$')",
            "write host:port, without a scheme",
        ),
        maxLength=260,
    ),
]


class DataStoreSpec(Model):
    RULES = (
        (
            "self.driver != 'etcd' || (has(self.tlsConfig) && "
            "has(self.tlsConfig.certificateAuthority.privateKey) && "
            "has(self.tlsConfig.clientCertificate))",
            "etcd needs a tlsConfig with the CA's privateKey and a clientCertificate",
        ),
        ("has(self.tlsConfig) || has(self.basicAuth)", "give a tlsConfig or basicAuth"),
    )

    driver: Annotated[
        Literal["etcd", "MySQL", "PostgreSQL", "NATS"],
        Schema(("self == oldSelf", "the driver cannot be changed; create another DataStore")),
    ]
    endpoints: Annotated[list[_Endpoint], Schema(minItems=1, maxItems=32)]
    # Manifests often spell out the unused one as null, which server-side apply does not drop.
    basic_auth: Annotated[BasicAuth | None, Schema(nullable=True)] = None
    tls_config: Annotated[TlsConfig | None, Schema(nullable=True)] = None

    @classmethod
    def for_etcd(cls, endpoint: str, ca: tuple[str, str], client: tuple[str, str]) -> Self:
        """Each certificate is given by its Secret's key, and its name there without `.crt`."""

        def pair(secret: str, stem: str) -> Iterator[Content]:
            namespace, name = secret.split("/")
            for ending in ("crt", "key"):
                yield Content(
                    secret_reference=SecretReference(f"{stem}.{ending}", name, namespace)
                )

        tls = TlsConfig(CertificateAuthority(*pair(*ca)), ClientCertificate(*pair(*client)))
        return cls("etcd", [endpoint], tls_config=tls)


class DataStoreStatus(Status):
    ready: bool | None = None
    used_by: list[str] = []
    tenants: int | None = None
    retained_tenants: Annotated[
        int | None, Schema(description="How many RetainedTenants have their data here.")
    ] = None
    size_bytes: Annotated[int | None, Schema(description="The size, to within a fifth.")] = None
    latency_milliseconds: Annotated[
        int | None, Schema(description="Roughly how long one read takes.")
    ] = None
    observed_generation: int = 0


class DataStore(CustomResource):
    """A database that holds the data of any number of tenants."""

    KIND = Kind(f"{names.KAMAJI}/v1alpha1", "DataStore", "datastores", namespaced=False)
    COLUMNS = {
        "Driver": ("string", ".spec.driver"),
        "Ready": ("boolean", ".status.ready"),
        "Tenants": ("integer", ".status.tenants"),
    }

    spec: DataStoreSpec | None = None
    status: Annotated[DataStoreStatus, Schema(required=["ready"])] = field(
        default_factory=DataStoreStatus
    )

    @property
    def endpoints(self) -> list[str]:
        return self.spec.endpoints if self.spec else []

    @property
    def is_embedded(self) -> bool:
        """Whether it is the etcd that runs beside the embedded hub."""
        tls = self.spec and self.spec.tls_config
        secret = tls and tls.certificate_authority.certificate.secret_reference
        return bool(secret and secret.name == DEFAULT_DATASTORE_SECRET)

    @property
    def is_given_up(self) -> bool:
        """Its owner deletes it while it does not work, so nothing waits to erase data there."""
        return self.is_deleting and not self.is_ready

    @property
    def is_draining(self) -> bool:
        return self.is_switched_on(DRAIN_ANNOTATION)

    @property
    def allows_plain_text(self) -> bool:
        return self.annotations.get(PLAIN_TEXT_ANNOTATION) == "true"
