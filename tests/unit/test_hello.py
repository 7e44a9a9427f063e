import random
import ssl
from contextlib import suppress

import pytest

from hangar._gateway import hello

from harness.fuzzing import ROUNDS


def client_hello(name, version=ssl.TLSVersion.TLSv1_3):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname, context.maximum_version = False, version
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def in_records(data, size):
    pieces = [data[start : start + size] for start in range(5, len(data), size)]
    return b"".join(data[:3] + len(piece).to_bytes(2) + piece for piece in pieces)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(
    ("given", "name"), [("A.b.svc", "a.b.svc"), (None, ""), ("127.0.0.1", "")]
)
def test_the_name_is_known_with_the_last_byte_however_it_is_cut(version, given, name):
    whole = client_hello(given, version)
    for data in (whole, in_records(whole, 40)):
        assert hello.server_name(data) == hello.server_name(data + b"\x17 and more") == name
        for length in range(len(data)):
            with pytest.raises(hello.Incomplete):
                hello.server_name(data[:length])


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1",
        b"\x16\x03\x01\xff\xff",
        b"\x16\x03\x01\0\0" * 100,
        b"\x16\x03\x01\0\4\2\0\0\0",
    ],
)
def test_what_is_no_hello_is_refused_at_once(data):
    with pytest.raises(ValueError, match="it is"):
        hello.server_name(data)


@pytest.mark.parametrize("seed", range(20))
def test_damage_gives_only_the_stated_outcomes(seed):
    chance, outcomes = random.Random(seed), set()
    for _ in range(ROUNDS):
        data = bytearray(in_records(HELLO, chance.randrange(30, 3000)))
        for _ in range(chance.randrange(1, 6)):
            start = chance.randrange(min(len(data), 300))
            data[start : start + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        try:
            outcomes.add(type(hello.server_name(bytes(data))))
        except (ValueError, hello.Incomplete) as error:
            outcomes.add(ValueError if isinstance(error, ValueError) else type(error))
    assert outcomes == {str, ValueError, hello.Incomplete}


HELLO = client_hello("a.b.svc")
