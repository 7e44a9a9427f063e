"""Reaching tenants through the gateway, and a provider for the catalog."""

import asyncio
import http.client
import json
import subprocess
import threading
from contextlib import asynccontextmanager, closing, contextmanager
from urllib.parse import urlsplit

import httpx2
import uvicorn
import yaml
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse

from hangar._kube import kubeconfig
from hangar._kube.objects import CRD, Kind
from hangar._support import ports, tls

from harness import eventually
from harness.names import CATALOG_ENTRY
from harness.objects import condition_of

KITE = Kind("example.com/v1", "Kite", "kites")
KITES = CRD.new(
    "kites.example.com",
    spec={
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Kite", "plural": "kites"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
)
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


def entry(name, *resources, **spec):
    manifests = yaml.safe_dump_all(json.loads(json.dumps(resources)))
    return CATALOG_ENTRY.new(name, spec={"tenantSelector": {}, "manifests": manifests, **spec})


def until_entry(hangar, name, reason):
    def message():
        ready = condition_of(hangar.hub.get(CATALOG_ENTRY, name), "Ready")
        return ready.get("reason") == reason and ready["message"]

    return eventually(message)


class Route:
    """One tenant, one way."""

    def __init__(self, hangar, name, via=None):
        self.hangar = hangar
        self.file = hangar.directory / f"{name}-{via}.kubeconfig"
        self.file.write_text(hangar("kubeconfig", name, *[f"--via={via}"] * bool(via)).stdout)
        self.access = kubeconfig.load(self.file)

    def command(self, *arguments):
        return [self.hangar.tool("kubectl"), f"--kubeconfig={self.file}", *arguments]

    def kubectl(self, *arguments, input=None):
        done = subprocess.run(
            self.command(*arguments),
            env=self.hangar.env,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def token(self, account, role=None):
        self.kubectl("create", "serviceaccount", account)
        if role:
            binding = f"--clusterrole={role}", f"--serviceaccount=default:{account}"
            self.kubectl("create", "clusterrolebinding", account, *binding)
        return self.kubectl("create", "token", account).strip()

    def context(self, login=None):
        """`login` is anything with a certificate and a key."""
        return tls.client_context(
            self.access.ca, *([login.certificate, login.key] if login else [])
        )

    def connect(self, login=None):
        url = urlsplit(self.access.server)
        connection = http.client.HTTPConnection(url.netloc, timeout=60)
        connection.connect()
        name = self.access.server_name or url.hostname
        connection.sock = self.context(login).wrap_socket(connection.sock, server_hostname=name)
        return connection

    def ask(self, path, login=None, token=None, headers=None, body=None):
        """The status and the body."""
        headers = {"Content-Type": "application/json", **(headers or {})}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        with closing(self.connect(login)) as connection:
            target = urlsplit(self.access.server).path + path
            connection.request("POST" if body else "GET", target, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def who(self, **how):
        """The user's name, or the status."""
        status, body = self.ask(WHO_AM_I, body="{}", **how)
        return json.loads(body)["status"]["userInfo"]["username"] if status == 201 else status

    @asynccontextmanager
    async def mcp(self, login=None, token=None, headers=None, **options):
        headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
        settings = {"verify": self.context(login), "trust_env": False, "timeout": 60}
        async with (
            httpx2.AsyncClient(headers=headers, **settings) as http,
            Client(
                streamable_http_client(f"{self.access.server}/mcp", http_client=http), **options
            ) as client,
        ):
            yield client

    def tools(self, **how):
        async def work():
            async with self.mcp(**how) as client:
                return {tool.name for tool in (await client.list_tools()).tools}

        return asyncio.run(work())

    def call(self, tool, arguments=None, **how):
        """The text, after "Error: " if it has failed."""

        async def work():
            async with self.mcp(**how) as client:
                result = await client.call_tool(tool, arguments or {})
                return "Error: " * result.is_error + result.content[0].text

        return asyncio.run(work())


@contextmanager
def provider(host="127.0.0.1", port=None):
    """An MCP server of the official SDK, whose tool tells what it was sent. Yields its URL."""
    server, port = MCPServer("weather"), port or ports.allocate(())

    @server.tool()
    def echo(word: str, context: Context) -> str:
        return json.dumps({"word": word, "headers": dict(context.request_context.request.headers)})

    @server.tool()
    def flood() -> str:
        return "x" * 5 * 2**20

    @server.custom_route("/healthz", methods=["GET"])
    async def health(_):
        return PlainTextResponse("ok")

    open_to_all = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    app = server.streamable_http_app(transport_security=open_to_all)
    running = uvicorn.Server(uvicorn.Config(app, host=host, port=port, log_level="critical"))
    (thread := threading.Thread(target=running.run)).start()
    try:
        eventually(lambda: running.started)
        yield f"http://{host}:{port}"
    finally:
        running.should_exit = running.force_exit = True
        thread.join()
