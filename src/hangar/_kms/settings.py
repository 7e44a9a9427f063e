"""The settings of the plugins, as an Encryption's spec has them.

Their patterns are checked whenever they are parsed, since `hangar kms-plugin` has no API server
to do that.
"""

from typing import Annotated

from msgspec import Meta

from hangar._api.common import Reference
from hangar._api.schema import Embedded, Schema
from hangar._kube.model import Model

MAX_CREDENTIAL_BYTES = 2**14

_WORD = "[A-Za-z0-9_][-A-Za-z0-9_.]*"
_SECURE = r"https://([-A-Za-z0-9.]+|\[[0-9a-fA-F:]+\])"
_LOOPBACK = r"http://(127\.0\.0\.1|localhost|\[::1\])"
_Path = Annotated[str, Meta(max_length=200, pattern=f"^{_WORD}(/{_WORD})*$")]
_Text = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
_Label = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class PluginSettings(Model, kw_only=True):
    """What the plugin's process gets."""

    secret_ref: Annotated[
        Reference | None, Schema(description="A Secret whose keys the plugin gets as files.")
    ] = None
    env: Annotated[dict[str, _Text], Schema(maxProperties=64)] = {}
    image: Annotated[
        _Label | None, Schema(description="The plugin's image on a cluster. By default, Hangar's.")
    ] = None
    volume_mounts: Annotated[
        list[Embedded],
        Schema(description="Mounts of the tenant's additionalVolumes, on a cluster."),
    ] = []


class Vault(PluginSettings):
    """The credentials are token, or role-id and secret-id, and ca.crt if it is needed."""

    address: Annotated[
        str, Meta(max_length=512, pattern=f"^({_SECURE}|{_LOOPBACK})(:[0-9]{{1,5}})?/?$")
    ]
    key: Annotated[str, Meta(max_length=200, pattern=f"^{_WORD}$")]
    mount: _Path = "transit"
    namespace: _Path | None = None
    server_name: Annotated[str, Meta(max_length=253, pattern=f"^{_WORD}$")] | None = None
    app_role_mount: _Path = "approle"
    allow_expiring_token: Annotated[
        bool | None, Schema(description="Accept a token that will expire. Replace it in time.")
    ] = None


class Pkcs11(PluginSettings):
    """The credential is pin."""

    module: Annotated[str, Meta(max_length=4096, pattern=r"^/[^\x00-\x1f]*$")]
    token: _Label
    key: Annotated[_Label, Schema(description="The label of an AES key.")]


class ThirdParty(PluginSettings):
    """Any KMS v2 plugin."""

    command: Annotated[
        list[_Text],
        Schema(
            minItems=1,
            maxItems=100,
            description="{socket} stands for the socket's path, and {files} for the directory "
            "with the credentials.",
        ),
    ]
