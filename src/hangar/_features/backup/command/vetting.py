"""An archive can be anybody's, so it is looked over before Hangar acts on it."""

import asyncio
import json
from pathlib import Path

from msgspec import ValidationError
from msgspec.structs import replace

from hangar._api.addons import Konnectivity
from hangar._api.control_plane import RegistrySettings
from hangar._client import output
from hangar._features.backup.archive import Manifest
from hangar._features.backup.command.filling import NewTenant
from hangar._features.backup.command.places import Place
from hangar._features.backup.series import Series
from hangar._features.encryption.command import encrypt, providers
from hangar._features.encryption.resource import EncryptionSpec
from hangar._kube.merge import without
from hangar._kube.objects import Object, dig
from hangar._support.errors import BadInput

_WHAT_RUNS = (
    *(
        f"controlPlane.deployment.{field}"
        for field in (
            *(
                "extraArgs",
                "additionalContainers",
                "additionalInitContainers",
                "additionalVolumes",
            ),
            *("registrySettings", "serviceAccountName", "podSecurityContext"),
            "containerSecurityContexts",
        )
    ),
    *(
        f"addons.konnectivity.{part}.{f}"
        for part in ("server", "agent")
        for f in ("extraArgs", "image")
    ),
    *(f"addons.{addon}.imageRepository" for addon in ("coreDNS", "kubeProxy")),
)


def verified(place: Place, until: str = "") -> Manifest:
    """That of the last file to apply, with the archive's own kind and nodes."""

    async def read() -> Manifest:
        series = Series(*place.store(), place.text, place.passphrase)
        manifests: list[Manifest] = []
        async for reader, manifest in series.files(until):
            manifests[1:] = [manifest]
            async for _ in reader.pages():
                pass
        if not until and await series.is_continued():
            output.say("A shipped journal continues this archive. To apply it, add --at now.")
        return replace(manifests[-1], kind=manifests[0].kind, nodes=manifests[0].nodes)

    return asyncio.run(read())


def extras(spec: Object) -> list[str]:
    """What an archive's author could have Hangar run, beyond a plain control plane."""

    usual = {
        "controlPlane": {
            "deployment": {
                "registrySettings": RegistrySettings().to_dict(),
                "serviceAccountName": "default",
            }
        },
        "addons": {"konnectivity": Konnectivity.parse({}).to_dict()},
    }
    found = {path: dig(spec, path) for path in _WHAT_RUNS}
    return [
        f"  {path}: {json.dumps(v)}" for path, v in found.items() if v and v != dig(usual, path)
    ]


def encrypted(new: NewTenant, manifest: Manifest, files: dict[str, Path]) -> NewTenant:
    try:
        EncryptionSpec.parse(manifest.encryption)
    except ValidationError:
        raise BadInput(
            "The archive's encryption is refused. Create and encrypt the tenant yourself first."
        ) from None
    kind, settings = encrypt.provider_in(manifest.encryption)
    if kind == "local":
        return new._replace(encryption=manifest.encryption or None)
    # The archive must not choose which of this hub's Secrets go to its KMS.
    provider = {kind: without(settings, ["secretRef"])}
    output.say(f"Its data is under a KMS: {json.dumps(provider)}")
    providers.check_login(kind, files)
    return NewTenant(
        new.tenant, manifest.encryption | {"provider": provider}, providers.read(files)
    )
