"""Times the rotation of an encryption key. With tests/ on the PYTHONPATH."""

import asyncio
import json
import os
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
from data import row, timed
from floor import Floor
from timing import parser_for, settle, sized

from hangar._features.encryption.resource import Encryption
from hangar._kube.objects import SECRET, Object, encode_data
from hangar._support import tls

from harness import kms
from harness.home import Hangar, temporary_home

COUNT = sized(10_000, 300)
CONCURRENCIES = 4, 16, 64


def send_all(
    hangar: Hangar, method: str, requests: list[tuple[str, Object]], at_once: int
) -> None:
    access, remaining = hangar.access("big", "super-admin.conf"), iter(requests)
    context = tls.client_context(access.ca, access.certificate, access.key)

    async def work(session: aiohttp.ClientSession) -> None:
        for key, body in remaining:
            url = access.server + SECRET.path(key)
            async with session.request(method, url, json=body, ssl=context) as response:
                await response.read()
                response.raise_for_status()

    async def run() -> None:
        async with aiohttp.ClientSession() as session:
            await asyncio.gather(*(work(session) for _ in range(at_once)))

    asyncio.run(run())


def bare_rewrite(hangar: Hangar, at_once: int) -> float:
    """A changed byte makes the server store each, as a stale key does. Listing is not timed."""
    secrets = hangar.client("big").list(SECRET, "default")["items"]
    for secret in secrets:
        secret["data"]["round"] = encode_data({"": b"%d" % at_once})[""]
    updates = [(f"default/{secret['metadata']['name']}", secret) for secret in secrets]
    return timed(send_all, hangar, "PUT", updates, at_once)


def rotation(hangar: Hangar) -> tuple[float, float]:
    """The seconds in the phase Rewriting, and the rest of the command's."""
    settle()
    began, command = time.monotonic(), hangar.start("rotate", "big", "encryption-key")
    first_seen: dict[str, float] = {}
    while "Retiring" not in first_seen:
        for resource in hangar.hub.follow(Encryption, "default/big"):
            first_seen.setdefault(resource.status.phase, time.monotonic())
            if "Retiring" in first_seen:
                break
    said = command.communicate()
    assert command.returncode == 0, json.dumps(said)
    rewriting = first_seen["Retiring"] - first_seen.get("Rewriting", first_seen["Retiring"])
    return rewriting, time.monotonic() - began - rewriting


def main() -> None:
    rounds = parser_for(__doc__, rounds=3).parse_args().rounds
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        vault = stack.enter_context(kms.Vault(kms.install_vault(directory / "conda"), directory))
        hangar = stack.enter_context(temporary_home(directory))
        hangar("up")
        bare_start = Floor(stack)
        floor = statistics.median(settle() or bare_start.measure() for _ in range(rounds))
        print("| | seconds | ratio | target | |\n|---|---|---|---|---|")
        row("F", floor, floor, " F")
        hangar("create", "big")
        kms.put_secret(hangar.client("big"), "one")
        for name, flags in (("Vault", vault.flags("big")), ("local key", ["--provider=local"])):
            hangar("encrypt", "big", *flags)
            rest = statistics.median(rotation(hangar)[1] for _ in range(rounds))
            row(f"the rest of a rotation, one Secret, {name}", rest, floor, " F", 5)

        made = [
            ("default/", SECRET.new(f"n{n}", data=encode_data({"a": os.urandom(700)})))
            for n in range(COUNT)
        ]
        send_all(hangar, "POST", made, 16)
        bare = {at_once: bare_rewrite(hangar, at_once) for at_once in CONCURRENCIES}
        for at_once, seconds in bare.items():
            row(f"bare updates, {at_once} at once", seconds, min(bare.values()))
        rewriting, rest = rotation(hangar)
        row(f"rewriting {COUNT} Secrets, and the proof", rewriting, min(bare.values()), target=1.5)
        row("the rest of that rotation", rest, floor, " F", 5)


if __name__ == "__main__":
    main()
