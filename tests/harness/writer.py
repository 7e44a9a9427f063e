import http.client
import itertools
import json
import ssl
import threading
from urllib.parse import urlsplit

from hangar._kube.objects import CONFIG_MAP
from hangar._support import tls

from harness import eventually


def send(connection, method, path, body):
    """Asks again on 429, and if the server has closed the connection between two requests, as
    HTTP/1.1 allows. Had a creation been carried out all the same, the answer would be 409."""
    while True:
        was_idle = bool(connection.sock)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            status, answer = response.status, response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if not (was_idle and isinstance(error, ConnectionError | ssl.SSLEOFError)):
                return None, repr(error)
        else:
            if status != 429:
                return status, answer


class Writer:
    """Keeps creating ConfigMaps, on one kept-alive connection."""

    _numbers = itertools.count()

    def __init__(self, access, pause=0):
        self._pause = pause
        self.acknowledged = []
        self.errors = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._write)
        context = tls.client_context(access.ca, access.certificate, access.key)
        self._connection = http.client.HTTPSConnection(
            urlsplit(access.server).netloc, context=context, timeout=60
        )

    def __enter__(self):
        self._thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def wait_for_more(self):
        count = len(self.acknowledged)
        eventually(lambda: len(self.acknowledged) > count + 5, 120)

    def lost(self, client):
        stored = {item["metadata"]["name"] for item in client.list(CONFIG_MAP, "default")["items"]}
        return set(self.acknowledged) - stored

    def _write(self):
        while not self._done.is_set():
            name = f"write-{next(self._numbers)}"
            body = json.dumps({"metadata": {"name": name}})
            answer = send(self._connection, "POST", CONFIG_MAP.path("default/"), body)
            if answer[0] == 201:
                self.acknowledged.append(name)
                self._done.wait(self._pause)
            else:
                self.errors.append(answer)
                self._done.wait(0.05)
