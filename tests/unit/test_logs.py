from hangar._supervisor import logs


def test_rotation_keeps_an_open_writer_going(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 5)
    log = tmp_path / "x.log"
    with log.open("ab", buffering=0) as writer:
        for text in (b"first!", b"second", b"third!", b"now"):
            writer.write(text)
            logs.rotate(log)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "x.log": "now",
        "x.log.1": "third!",
        "x.log.2": "second",
    }


def test_last_words_are_this_runs_fatal_line_without_its_time(tmp_path):
    earlier = "Error: from an earlier run\n"
    log = tmp_path / "x.log"
    log.write_text(earlier + 'E0102 03:04:05.678 99 run.go:72] "command failed" err="why"\nbye\n')
    assert logs.last_words(log, len(earlier)) == 'run.go:72] "command failed" err="why"'
    log.write_text(earlier + "something else\n")
    assert logs.last_words(log, len(earlier)) == "something else"
