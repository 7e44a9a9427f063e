"""A tenant's user, who writes Secrets and remembers what was acknowledged."""

import http.client
import itertools
import json
import random
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from hangar._kube.objects import SECRET, encode_data
from hangar._kube.verbs import ApiError
from hangar._support import tls
from hangar._support.errors import HangarError

from harness.objects import secret_data
from harness.writer import send

PAUSE_SECONDS = 0.2


class Load:
    def __init__(self, hangar, name, states=None):
        self.name = name
        self.states = states or {}
        """By Secret, the values that it may have. None stands for its absence."""
        self.attempts = [(secret, None) for secret in self.states]
        self.checked_attempts = 0
        self.acknowledged = 0
        self.turn = threading.Lock()
        """Whoever holds it keeps the user away."""
        self.is_away = False
        """Like the turn, but it can last from a command that has failed until its next try."""
        self._hangar = hangar
        self._random = random.Random(name)
        self._own = []
        """Those that no write without an answer could still change."""
        self._access = hangar.access(name)
        self._connection = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._work)
        self._thread.start()

    def stop(self):
        self._done.set()
        self._thread.join()

    def hang_up(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def read(self, secret):
        """For the holder of the turn."""
        status, body = send(self._connect(), "GET", SECRET.path(f"default/{secret}"), None)
        if status not in (200, 404):
            raise ApiError(status or 0, body if status else {"message": body})
        return secret_data(json.loads(body)).get("is")

    def copy_begins(self):
        """Returns a function that, once the copy has ended, gives the states allowed in it."""
        mark, states = len(self.attempts), self.states.copy()

        def allowed():
            for secret, value in self.attempts[mark:]:
                states[secret] = states.get(secret, {None}) | {value}
            return states

        return allowed

    def reset_begins(self, earlier):
        """To those states. Returns a function to call once it is known whether it has happened."""
        with self.turn:
            self.is_away, self._own, before = True, [], self.states.copy()
            for secret in before:
                self.states[secret] = before[secret] | (values := earlier.get(secret, {None}))
                self.attempts += [(secret, value) for value in values]

        def ended(has_happened):
            # A write that got no answer can still arrive.
            for secret in (secret for secret in before if len(before[secret]) == 1):
                self.states[secret] = (
                    earlier.get(secret, {None}) if has_happened else before[secret]
                )
            self.is_away = False

        return ended

    def _work(self):
        for number in itertools.count():
            if self._done.wait(PAUSE_SECONDS):
                return self.hang_up()
            if self.turn.acquire(blocking=False):
                if not self.is_away:
                    self._write(f"{self.name}-{number}")
                self.turn.release()
        return None

    def _write(self, fresh):
        method = self._random.choice(["POST", "POST", "PUT", "DELETE"]) if self._own else "POST"
        secret = (
            fresh if method == "POST" else self._own.pop(self._random.randrange(len(self._own)))
        )
        value = None if method == "DELETE" else fresh.encode()
        self.states[secret] = self.states.get(secret, {None}) | {value}
        self.attempts.append((secret, value))
        body = value and json.dumps(SECRET.new(secret, data=encode_data({"is": value})))
        path = SECRET.path("default/" + secret * (method != "POST"))
        if send(self._connect(), method, path, body)[0] in (200, 201):
            self.states[secret] = {value}
            self.acknowledged += 1
            self._own += [secret] * bool(value)
        else:
            self.hang_up()
            with suppress(HangarError, KeyError):  # Its CA may have been replaced.
                self._access = self._hangar.access(self.name)

    def _connect(self):
        if not self._connection:
            access = self._access
            context = tls.client_context(access.ca, access.certificate, access.key)
            self._connection = http.client.HTTPSConnection(
                urlsplit(access.server).netloc, context=context, timeout=20
            )
        return self._connection
