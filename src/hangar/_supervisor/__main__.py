import asyncio
import os
from contextlib import ExitStack

from hangar._supervisor.server import Supervisor
from hangar._support import daemon
from hangar._support.files import locked
from hangar._support.home import Home


async def main() -> None:
    os.umask(0o077)
    home = Home.from_environment()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.supervisor_lock, wait=False))
        except BlockingIOError:
            return  # Another supervisor has the home, or `hangar down` has.
        with home.supervisor_lock.open("r+") as lock:  # In place, which a full disk allows.
            lock.write(str(os.getpid()))
            lock.truncate()
        daemon.prepare()
        await Supervisor(home).run()
        os._exit(0)  # With the lock held: `hangar down` takes its release for our end.


if __name__ == "__main__":
    asyncio.run(main())
