import os

from hangar._client.temporary import closing, keeper
from hangar._client.temporary.layout import OPEN_MARK, PREFIX
from hangar._client.temporary.workspace import Workspace


def test_only_a_workspace_that_nobody_holds_is_cleared_away(tmp_path):
    live = Workspace(tmp_path / f"{PREFIX}live").open(os.getpid())
    live.keeper.kill()
    live.keeper.wait()
    (damaged := tmp_path / f"{PREFIX}damaged" / "duties").mkdir(parents=True)
    (damaged / "cut-short").touch()
    (damaged.parent / OPEN_MARK).touch()

    keeper._close_abandoned(live.directory)
    assert list(tmp_path.iterdir()) == [live.directory]
    assert closing.close(live) == [] and not live.directory.exists()
