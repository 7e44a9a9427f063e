"""A tenant's API server. Its Secrets go to its datastore, encrypted as its replicas would."""

import base64

import yaml

from hangar._features.encryption.plan import CONFIG_FILE
from hangar._kms import values
from hangar._kube.objects import SERVICE_ACCOUNT
from hangar._kube.verbs import Unreachable

from harness.fakes.api import Api

_SECRETS = "/api/v1/namespaces/default/secrets/"


class TenantApi(Api):
    def __init__(self, world, name):
        super().__init__(lambda what: world.writing(f"tenant {what}"))
        self._world, self._name = world, name
        self.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new("default/default"))

    @property
    def _template(self):
        if not any(replica.address for replica in self._world.runtime.status(self._name).replicas):
            raise Unreachable("The tenant does not answer")
        return self._world.runtime.running[self._name][0].template

    @property
    def _place(self):
        (server,) = (one for one in self._template.components if one.name == "kube-apiserver")
        flags = dict(argument[2:].partition("=")[::2] for argument in server.args)
        overrides = flags.get("etcd-servers-overrides", "").partition("/secrets#")[2]
        endpoint = (overrides or flags["etcd-servers"]).rpartition("/")[2]
        return self._world.datastores[endpoint], flags["etcd-prefix"]

    @property
    def _keys(self):
        """By name, with the one that writes first. That of plain text is None."""
        files = {file.name: file.content for file in self._template.files}
        if CONFIG_FILE not in files:
            return {None: b""}
        (entry,) = yaml.safe_load(files[CONFIG_FILE])["resources"]
        listed = [one.get("secretbox", {"keys": [{}]})["keys"][0] for one in entry["providers"]]
        return {key.get("name"): base64.b64decode(key.get("secret", "")) for key in listed}

    def write_secret(self, name, content=b"words"):
        """Returns whether it was accepted. Without content, it is deleted."""
        try:
            (datastore, prefix), (key, secret) = self._place, next(iter(self._keys.items()))
        except Unreachable:
            return False
        if is_open := prefix[1:] not in datastore.fenced:
            value = values.seal(content, key, secret, None, b"") if key and content else content
            datastore.put(f"{prefix}/secrets/default/{name}".encode(), value)
        return is_open

    def stored_secrets(self):
        datastore, prefix = self._place
        return {k.decode(): v for k, v in datastore.contents(f"{prefix}/secrets/default").items()}

    def read_secrets(self):
        """Raises KeyError for one that the replicas have no key to."""

        def opened(value):
            sealed = values.parse(value)
            return sealed.open(self._keys[f"{sealed.key}_secrets"], b"") if sealed else value

        return {name: opened(value) for name, value in self.stored_secrets().items()}

    def serve(self, request):
        assert self._template
        if not (request.method == "PATCH" and request.target.startswith(_SECRETS)):
            return super().serve(request)
        name = request.target.removeprefix(_SECRETS).partition("?")[0]
        with self._on_write("rewrite"):
            self.write_secret(name, self.read_secrets()[name])
        return {}
