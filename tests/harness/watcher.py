import threading

from hangar._kube.objects import CONFIG_MAP
from hangar._kube.verbs import ApiError, Unreachable, target, watch_event


class Watcher:
    """The names of ConfigMaps, kept as client-go keeps them: it resumes from the last version
    that it saw, and lists again only when the server says that this one has expired."""

    def __init__(self, client):
        self._client = client
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._list()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _list(self):
        listed = self._client.list(CONFIG_MAP, "default")
        self.names = {item["metadata"]["name"] for item in listed["items"]}
        self._version = listed["metadata"]["resourceVersion"]

    def _watch(self):
        query = {"watch": 1, "timeoutSeconds": 2, "resourceVersion": self._version}
        for line in self._client.lines(target(CONFIG_MAP.path("default/"), **query)):
            change, item = watch_event(line)
            apply = self.names.discard if change == "DELETED" else self.names.add
            apply(item["metadata"]["name"])
            self._version = item["metadata"]["resourceVersion"]

    def _run(self):
        while not self._done.is_set():
            try:
                self._watch() if self._version else self._list()
            except (ApiError, Unreachable) as error:
                if getattr(error, "code", None) == 410:
                    self._version = None
                self._done.wait(0.1)
