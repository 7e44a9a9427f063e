import pytest

from hangar._client import manifests, output
from hangar._support import yamltext
from hangar._support.errors import BadInput

CLEAN = """apiVersion: v1
kind: ConfigMap
metadata:
  name: é
data:
  day: 2026-01-02
  time: 12:30
  script: |
    one
    two
"""
EXPECTED = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "é"},
    "data": {"day": "2026-01-02", "time": "12:30", "script": "one\ntwo\n"},
}


def read(tmp_path, content):
    (tmp_path / "in.yaml").write_bytes(content)
    return [document.resource for document in manifests.read(None, [str(tmp_path)])]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# a comment\n---\n---\n{CLEAN}---\n# nothing here\n...\n".encode(),
        f"{CLEAN}binaryData:\n  # all commented out\n".encode(),
        yamltext.dump({"kind": "List", "items": [EXPECTED]}).encode(),
    ],
    ids=["clean", "windows", "utf-16", "empty documents", "empty key", "list"],
)
def test_files_as_they_are_really_saved(tmp_path, content):
    assert read(tmp_path, content) == [EXPECTED]


BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        pytest.param(b"", "no object", id="empty"),
        pytest.param(b"a: 1\n\tb: 2", "line 2", id="tab"),
        pytest.param(b"a: 1\na: 2", "'a' appears twice", id="duplicate"),
        pytest.param(b"just words", "needs apiVersion", id="prose"),
        pytest.param(CLEAN.encode("latin-1"), "UTF-8", id="latin-1"),
        pytest.param(CLEAN.encode() + b"x: .nan", "JSON cannot hold", id="nan"),
        pytest.param(b"a: !!python/name:os.system", "constructor", id="tag"),
        pytest.param(b"[" * 101 + b"]" * 101, "nests deeper", id="deep"),
        pytest.param(BOMB.encode(), "aliases", id="bomb"),
        pytest.param(b"&a [*a]", "aliases", id="cycle"),
        pytest.param(b"#" * (yamltext.MAX_BYTES + 1), "larger than 16 MiB", id="huge"),
    ],
)
def test_bad_files(tmp_path, content, complaint):
    with pytest.raises(BadInput, match=complaint):
        read(tmp_path, content)


@pytest.mark.parametrize("text", ["y", "N", "1e3", "0o17", "012345678901"])
def test_text_that_go_would_read_as_something_else_is_quoted(text):
    assert yamltext.dump({"a": text}) == f'a: "{text}"\n'


def test_text_cannot_steer_the_terminal():
    assert output.plain("a\x1b[2J\rb\tc\n") == "a\\x1b[2J\\rb\tc\n"
