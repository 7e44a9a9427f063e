"""DataStore."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from hangar._api.network import DNS_NAME
from hangar._api.schema import Conditions, Model, checked, rules


class SecretReference(Model):
    name: str | None = None
    namespace: str | None = None
    key_path: str = Field(min_length=1)


class Content(Model):
    """Given in place as base64, or else as one key of a Secret."""

    content: Annotated[str, WithJsonSchema({"type": "string", "format": "byte"})] | None = None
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
    Field(max_length=260),
    checked(
        (
            rf"self.matches('^({DNS_NAME}[.]?|\\[[0-9a-fA-F:.]+\\]):[0-9]{{1,5}}$')",
            "write host:port, without a scheme",
        )
    ),
]


class DataStoreSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.driver != 'etcd' || (has(self.tlsConfig) && "
                "has(self.tlsConfig.certificateAuthority.privateKey) && "
                "has(self.tlsConfig.clientCertificate))",
                "etcd needs a tlsConfig with the CA's privateKey and a clientCertificate",
            ),
            ("has(self.tlsConfig) || has(self.basicAuth)", "give a tlsConfig or basicAuth"),
        )
    )

    driver: Annotated[
        Literal["etcd", "MySQL", "PostgreSQL", "NATS"],
        checked(("self == oldSelf", "the driver cannot be changed; create another DataStore")),
    ]
    endpoints: list[_Endpoint] = Field(min_length=1, max_length=32)
    # Manifests often spell out the unused one as null, which server-side apply does not drop.
    basic_auth: BasicAuth | None = Field(default=None, json_schema_extra={"nullable": True})
    tls_config: TlsConfig | None = Field(default=None, json_schema_extra={"nullable": True})


class DataStoreStatus(Model):
    ready: bool
    used_by: list[str] | None = None
    tenants: int | None = None
    size_bytes: int | None = Field(default=None, description="To within a fifth.")
    latency_milliseconds: int | None = Field(default=None, description="Of a check, roughly.")
    observed_generation: int | None = None
    conditions: Conditions | None = None


class DataStore(Model):
    """A database that holds the data of any number of tenants."""

    spec: DataStoreSpec | None = None
    status: DataStoreStatus | None = None
