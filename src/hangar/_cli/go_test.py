"""The other end of the Go module hangartest, which starts this under `hangar run`."""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import closing

import click

from hangar._features.pool.resource import TEMPORARY_LABEL
from hangar._kube.objects import Object
from hangar._sdk.cluster import ADMIN_VARIABLE
from hangar._sdk.hub import Hub
from hangar._sdk.tenant import Tenant
from hangar._support.errors import HangarError


class _Answers:
    def __init__(self, tenant: Tenant) -> None:
        self._tenant, self._label = tenant, ""

    def describe(self) -> Object:
        return {
            "kubeconfig": os.environ["KUBECONFIG"],
            "adminKubeconfig": os.environ[ADMIN_VARIABLE],
            "webhookPort": int(os.environ.get("HANGAR_WEBHOOK_PORT", 0)),
            "webhookCertDir": os.environ.get("HANGAR_WEBHOOK_CERT_DIR", ""),
        }

    def reset(self) -> Object:
        if self._label:
            self._tenant.reset(self._label)
            self._tenant._audit_log.since = time.time()
        else:
            self._label = self._tenant.checkpoint()
        return {}

    def settle(self) -> Object:
        self._tenant.settle()
        return {}

    def diagnose(self) -> Object:
        return {"text": self._tenant.diagnose()}

    def close(self) -> None:
        """A tenant that outlives the run is left clean, and without our checkpoint."""
        if (
            self._label
            and self._tenant._session.tenant(self._tenant._key).labels.get(TEMPORARY_LABEL) is None
        ):
            self._tenant.reset(self._label)
            self._tenant.delete_checkpoint(self._label)


@click.command()
@click.argument("tenant", envvar="HANGAR_TENANT")
def go_test(tenant: str) -> None:
    """Answer each line of the standard input with a line of JSON."""
    with Hub() as hub, closing(_Answers(hub.tenant(tenant))) as own:
        known: dict[str, Callable[[], Object]] = {
            one.__name__: one for one in (own.describe, own.reset, own.settle, own.diagnose)
        }
        for line in map(str.strip, sys.stdin):
            try:
                if line not in known:
                    raise HangarError(f"This Hangar cannot {line[:60]}. Upgrade it.")
                answer = known[line]()
            except HangarError as error:
                answer = {"error": str(error)}
            print(json.dumps(answer), flush=True)
