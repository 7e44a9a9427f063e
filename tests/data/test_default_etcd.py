"""What the chart's values make the manager create, on a cluster that runs no pods."""

import json
import subprocess

import yaml

from hangar._kube.objects import VOLUME_CLAIM, dig
from hangar._support.quantity import bytes_in

from harness import eventually, nodeless
from harness.hosting import CHART
from harness.names import ETCD_CLUSTER

KEY = "hangar-system/datastore"


def flag_from_chart(hangar, *values):
    command = [hangar.tool("helm"), "template", CHART, "--show-only=templates/manager.yaml"]
    rendered = subprocess.check_output([*command, *(f"--set-json={v}" for v in values)])
    (manager,) = (one for one in yaml.safe_load_all(rendered) if one["kind"] == "Deployment")
    pod = manager["spec"]["template"]["spec"]
    return next(a for a in pod["containers"][0]["args"] if a.startswith("--datastore-etcd"))


def test_it_has_scheduled_snapshots_and_a_quota_that_fits(hangar, tmp_path):
    user = nodeless.cluster(hangar, tmp_path)
    hub, small = user.hub, 'etcd.datastore.spec.storage.size="2Gi"'
    with nodeless.managing(user, "--leader-elect=false", flag_from_chart(hangar, small)):
        snapshots = eventually(lambda: hub.get(ETCD_CLUSTER, KEY))["spec"]["snapshots"]
        quota = eventually(lambda: dig(hub.get(ETCD_CLUSTER, KEY), "status.quotaBackendBytes"))
    claim = hub.get(VOLUME_CLAIM, f"hangar-system/{snapshots['destination']['pvc']['claimName']}")
    assert 2 * quota < bytes_in("2Gi") and not dig(claim, "metadata.ownerReferences")
    assert bytes_in(dig(claim, "spec.resources.requests.storage")) > snapshots["keep"] * quota

    def after_a_restart(*values):
        seconds = hub.get(ETCD_CLUSTER, KEY)["spec"]["replaceAfterSeconds"] + 1
        marker = f"etcd.datastore.spec.replaceAfterSeconds={seconds}"
        with nodeless.managing(
            user, "--leader-elect=false", flag_from_chart(hangar, small, marker, *values)
        ):
            eventually(
                lambda: hub.get(ETCD_CLUSTER, KEY)["spec"]["replaceAfterSeconds"] == seconds
            )
        return hub.get(ETCD_CLUSTER, KEY)["spec"]["snapshots"]

    assert after_a_restart() == snapshots
    # One's own settings stand, whether they are put on the cluster or among the values.
    own = {"schedule": "0 1 * * *", "keep": 30, "destination": {"pvc": {"claimName": "own"}}}
    hub.patch(ETCD_CLUSTER, KEY, {"spec": {"snapshots": own}})
    assert after_a_restart() == own
    own["destination"] = {"pvc": {"claimName": "other"}}
    assert after_a_restart(f"etcd.datastore.spec.snapshots={json.dumps(own)}") == own
