import io
import json
import tarfile

import pytest

from hangar._client import archives
from hangar._support.errors import BadInput


def archive(members, mode="w"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as tar:
        for name, value in members.items():
            content = value if isinstance(value, bytes) else json.dumps(value).encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def tagged(*tags):
    return {"manifest.json": [{"RepoTags": [tag]} for tag in tags], "layer.tar": b"x" * 5000}


@pytest.mark.parametrize(
    ("short", "full"),
    [
        ("app", "docker.io/library/app:latest"),
        ("team/app:1", "docker.io/team/app:1"),
        ("docker.io/app:1", "docker.io/library/app:1"),
        ("localhost/app", "localhost/app:latest"),
        ("registry:5000/a/b:v1.2", "registry:5000/a/b:v1.2"),
        ("images.test/app:1", "images.test/app:1"),
        ("App", None),
        ("app:1\n", None),
        ("", None),
    ],
)
def test_names_are_spelled_as_a_kubelet_asks_for_them(short, full):
    assert archives.full_name(short) == full


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_the_copy_is_plain_and_differs_only_in_names(tmp_path, mode):
    stream = io.BytesIO(archive(tagged("app:1"), mode))
    assert archives.copy(stream, "it", tmp_path / "copy", "b.test/b:2") == ["b.test/b:2"]
    assert (tmp_path / "copy").read_bytes() == archive(tagged("b.test/b:2"))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not a whole image archive"),
        (b"text" * 500, "not a whole image archive"),
        (archive(tagged("a"))[:3000], "not a whole image archive"),
        (archive(tagged("a"), "w:gz")[:100], "not a whole image archive"),
        (archive({"etc/passwd": b""}), "holds no image"),
        (archive({"manifest.json": {"a": 1}}), "malformed list"),
        (archive({"index.json": b"[" * 100_000}), "malformed list"),
        (archive({"index.json": b" " * (archives.MAX_INDEX_BYTES + 1)}, "w:gz"), "larger than"),
        (archive(tagged("a", "b")), "holds 2 images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_image_is_refused(tmp_path, content, complaint):
    with pytest.raises(BadInput, match=f"^it .*{complaint}"):
        archives.copy(io.BytesIO(content), "it", tmp_path / "copy", "chosen:1")
