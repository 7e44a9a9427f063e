import gzip
import json
import tarfile

import pytest

from harness import sandbox
from harness.cluster import Cluster, image_archive, pod
from harness.names import NODE_SET


@pytest.fixture(scope="module")
def one(hangar):
    return Cluster.create(hangar, "one", "--nodes=1")


def has_applet(cluster, image, applet):
    cluster.apply(pod("trial", image=image, container={"imagePullPolicy": "Never"}))
    found = cluster.shell("trial", f"[ -e /usr/local/bin/{applet} ] && echo yes || echo no")
    cluster.kubectl("delete", "pod", "trial")
    return found == "yes"


def stored(hangar):
    return sorted(str(path) for path in hangar.home.glob("images/*/*"))


def test_oci_archives_named_and_not(one, hangar, tmp_path):
    source = f"docker-archive:{image_archive()}"
    sandbox.run("skopeo", "copy", source, f"oci-archive:{tmp_path}/named.tar:team/app:1")
    sandbox.run("skopeo", "copy", source, f"oci-archive:{tmp_path}/nameless.tar")
    (tmp_path / "named.tgz").write_bytes(gzip.compress((tmp_path / "named.tar").read_bytes(), 1))
    assert "Loaded docker.io/team/app:1." in hangar("load", "one", tmp_path / "named.tgz").stderr
    assert "Add --name" in hangar("load", "one", tmp_path / "nameless.tar", status=2).stderr
    hangar("load", "one", tmp_path / "nameless.tar", "--name=chosen:2")
    assert has_applet(one, "team/app:1", "sh")
    assert has_applet(one, "chosen:2", "sh")


def test_loading_a_name_again_replaces_the_image_and_its_archive(one, hangar):
    hangar("load", "one", image_archive("twice:1", "ls"))
    count = len(stored(hangar))
    hangar("load", "one", image_archive("twice:1", "du"))
    assert has_applet(one, "twice:1", "du")
    assert len(stored(hangar)) == count


def test_an_image_from_podman(one, hangar, tmp_path):
    storage = tmp_path / "storage.conf"
    storage.write_text(
        f'[storage]\ndriver="vfs"\ngraphroot="{tmp_path}/graph"\nrunroot="{tmp_path}/run"'
    )
    engine = tmp_path / "containers.conf"
    engine.write_text(
        f'[engine]\nevents_logger="none"\ntmp_dir="{tmp_path}/tmp"\nlock_type="file"'
    )
    hangar.env |= {"CONTAINERS_STORAGE_CONF": str(storage), "CONTAINERS_CONF": str(engine)}
    sandbox.run("podman", "load", "-i", image_archive("built.test/app:1"), env=hangar.env)
    hangar("load", "one", "built.test/app:1")
    assert has_applet(one, "built.test/app:1", "sh")
    assert "There is no file absent:1, and" in hangar("load", "one", "absent:1", status=2).stderr


def test_an_archive_that_containerd_refuses_leaves_nothing_behind(one, hangar, tmp_path):
    before = stored(hangar)
    listing = [{"Config": "gone.json", "RepoTags": ["broken:1"], "Layers": []}]
    (tmp_path / "manifest.json").write_text(json.dumps(listing))
    with tarfile.open(tmp_path / "broken.tar", "w") as archive:
        archive.add(tmp_path / "manifest.json", "manifest.json")
    assert "containerd refuses" in hangar("load", "one", tmp_path / "broken.tar", status=2).stderr
    hangar("start", "one")
    assert stored(hangar) == before == sorted(i["path"] for i in one.node_set()["spec"]["images"])


def test_an_earlier_archive_that_cannot_be_imported_gives_way_to_the_next_load(one, hangar):
    images = [*one.node_set()["spec"]["images"], {"path": "/no/such.tar"}]
    hangar.hub.patch(NODE_SET, "default/one", {"spec": {"images": images}})
    assert "`hangar load` that image again" in hangar("start", "one", status=1).stderr
    assert (
        "dropped the earlier archive /no/such.tar" in hangar("load", "one", image_archive()).stderr
    )


def test_a_stopped_cluster_imports_at_its_start_and_deleting_erases_the_archives(one, hangar):
    hangar("stop", "one")
    hangar("load", "one", image_archive("later:1"))
    hangar("start", "one")
    assert has_applet(one, "later:1", "sh")
    hangar("delete", "one")
    assert stored(hangar) == []
