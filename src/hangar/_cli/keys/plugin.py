"""hangar kms-plugin, and the relay that stands beside other plugins."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hangar._cli.keys import providers
from hangar._cli.options import Command
from hangar._cli.task import task
from hangar._kube.objects import Object
from hangar._support.address import Address
from hangar._support.errors import BadInput, HangarError

if TYPE_CHECKING:
    from hangar._kms.server import Backend


def _relay_options(command: Command) -> Command:
    kinds = {"host": str, "port": int, "ca": Path, "identity": Path}
    for name, kind in kinds.items():
        option: Callable[[Command], Command] = click.option(
            f"--relay-{name}", type=kind, hidden=True
        )
        command = option(command)
    return command


def _serve(
    socket: str, given: dict[str, Any], *plugins: Callable[[], AbstractAsyncContextManager[None]]
) -> None:
    import asyncio

    from hangar._kms import relay
    from hangar._support import daemon

    async def run() -> None:
        stopping = daemon.termination()
        async with AsyncExitStack() as stack:
            for plugin in plugins:
                await stack.enter_async_context(plugin())
            if given["relay_port"]:
                address = Address(given["relay_host"], given["relay_port"])
                server = await relay.start(
                    address, given["relay_ca"], given["relay_identity"], socket
                )
                stack.callback(server.close)
            await stopping.wait()

    asyncio.run(run())


def _backend(provider: str, settings: Object, files: dict[str, Path]) -> "Backend":
    from pydantic import ValidationError

    from hangar._api.encryption import Pkcs11, Vault
    from hangar._kms.server import Credentials

    try:
        if provider == "vault":
            from hangar._kms.vault import Transit

            return Transit(Vault.model_validate(settings), Credentials(files))
        from hangar._kms.hsm import Token

        return Token(Pkcs11.model_validate(settings), Credentials(files))
    except ImportError:
        raise HangarError("PKCS#11 needs an extra. Install kubehangar[pkcs11].") from None
    except ValidationError as error:
        field = error.errors()[0]["loc"][0]
        raise BadInput(f"The {field} is not well formed. {providers.FORMS}") from None


@click.command("kms-plugin")
@click.option("--socket", required=True, metavar="PATH", help="Only your own user can open it.")
@click.option("--provider", required=True, type=click.Choice(["vault", "pkcs11"]))
@providers.provider_options
@_relay_options
def kms_plugin(socket: str, provider: str, credentials: dict[str, Path], **given: Any) -> None:
    """Serve KMS v2 to any API server, in the foreground."""
    settings = providers.settings_of(provider, given)
    providers.check_login(provider, credentials)
    providers.read(credentials)
    os.umask(0o077)
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    sys.modules["rich"] = None  # type: ignore[assignment]
    from hangar._kms import server
    from hangar._manager import logs
    from hangar._support import daemon

    daemon.prepare()
    logs.as_json()
    _serve(
        socket, given, lambda: server.serving(_backend(provider, settings, credentials), socket)
    )


@task.command()
@click.option("--socket")
@_relay_options
def relay(socket: str, **given: Any) -> None:
    _serve(socket, given)
