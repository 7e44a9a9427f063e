"""`python -m hangar._helper HOME`, as root. It returns once the helper listens."""

import asyncio
import fcntl
import os
import sys
import time
from pathlib import Path

from hangar._helper import needs
from hangar._helper.account import Account
from hangar._helper.server import Helper
from hangar._support import daemon, sockets
from hangar._support.home import Home, system_workload


def _take_over(home: Home, lock: int) -> bool:
    """False if another helper serves. One that is on its way in or out is waited for."""
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            try:
                return not sockets.call(home.helper_socket, "hello")
            except TimeoutError:
                sys.exit("another helper is running, and does not answer")
            except OSError:
                time.sleep(0.02)


async def _serve(home: Home, account: Account, started: int) -> None:
    helper = Helper(home, account)
    await helper.listen()
    log = account.open_log(home.log(system_workload("nodes"), "helper", 0))
    for stream in (1, 2):
        os.dup2(log, stream)
    daemon.prepare()
    os.write(started, b"\n")
    await helper.run()
    os._exit(0)


def main() -> None:
    home = Home(Path(sys.argv[1]))
    if os.geteuid() != 0 or not home.manifest.exists():
        sys.exit("The helper must run as root, and be given a Hangar home.")
    owner = home.manifest.stat()
    account = Account(owner.st_uid, owner.st_gid)
    os.environ["PATH"] = needs.PATH
    os.umask(0o022)
    os.chdir("/")
    if not _take_over(home, account.open_log(home.run / "helper.lock")):
        return
    waiting, started = os.pipe()
    if os.fork():
        os.close(started)
        os._exit(0 if os.read(waiting, 1) else 1)
    os.setsid()
    asyncio.run(_serve(home, account, started))


if __name__ == "__main__":
    main()
