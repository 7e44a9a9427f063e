"""What a tenant's CA and ServiceAccount Secrets hold in each phase of a rotation."""

import os

from hangar._features.tenant.credentials import CA, ROOTS, Data, authority_in
from hangar._pki import keys, lineage, trust
from hangar._pki.certificates import Authority, KeyPair, public_key_hash
from hangar._pki.lineage import CROSS, NEXT_CA, NEXT_KEY, NEXT_SIGNER, PREVIOUS, RECORD, Record
from hangar._support import clock

_MAX_CROSS = 3


def _in_phase(phase: str, data: Data, changes: Data, *removed: str) -> Data:
    origin = Record.of(data).origin
    data = {key: value for key, value in (data | changes).items() if key not in removed}
    record = Record(phase, clock.timestamp(clock.now()), origin, public_key_hash(data["ca.crt"]))
    return ROOTS[CA].complete(data | {RECORD: record.encode()})


def entered(phase: str, ca: Data, algorithm: str | None = None) -> Data:
    """What the CA's Secret holds in that phase, given what it holds in the one before."""
    match phase:
        case "Trusting":
            # Under a name of its own, by which a certificate tells its issuer.
            pair = Authority.create(f"kubernetes-{os.urandom(4).hex()}", algorithm).pair
            signer = keys.private_pem(keys.generate(algorithm))
            new = {NEXT_CA: pair.certificate, NEXT_KEY: pair.key, NEXT_SIGNER: signer}
            return _in_phase(phase, ca, new)
        case "Switching":
            following = Authority(KeyPair(ca[NEXT_CA], ca[NEXT_KEY]))
            earlier = trust.split(ca[CROSS]) if CROSS in ca else []
            cross = [authority_in(ca).cross_sign(following), *earlier][:_MAX_CROSS]
            changes = {"ca.crt": ca[NEXT_CA], "ca.key": ca[NEXT_KEY], PREVIOUS: ca["ca.crt"]}
            return _in_phase(phase, ca, changes | {CROSS: b"".join(cross)}, NEXT_CA, NEXT_KEY)
        case "Waiting":
            return _in_phase(phase, ca, {}, NEXT_SIGNER)
    return _in_phase(phase, ca, {}, PREVIOUS)


def service_account_keys(held: Data, ca: Data) -> Data:
    phase = Record.of(ca).phase
    if phase == "Finishing":
        return held | {"sa.pub": keys.public_pem(keys.load(held["sa.key"]))}
    if lineage.NEXT_SIGNER not in ca:
        return held
    public = keys.public_pem(keys.load(ca[NEXT_SIGNER]))
    return {
        "sa.key": ca[NEXT_SIGNER] if phase == "Switching" else held["sa.key"],
        "sa.pub": held["sa.pub"] if public in held["sa.pub"] else public + held["sa.pub"],
    }
