"""The server name in a TLS ClientHello (RFC 8446, section 4.1.2; RFC 6066, section 3)."""

MAX_BYTES = 32 * 2**10
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _HOST_NAME = 22, 1, 0, 0
_MAX_RECORDS = _MAX_EXTENSIONS = 64


class Incomplete(Exception):
    """More bytes are needed."""


class _Fields:
    def __init__(self, data: bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("a field is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return bytes(taken)

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def sized(self, length_bytes: int) -> "_Fields":
        return _Fields(self.take(self.number(length_bytes)))


def _message(data: bytes) -> bytes:
    """It may be spread over several records."""
    message, offset = b"", 0
    for _ in range(_MAX_RECORDS):
        header = data[offset : offset + 5]
        if header and header[0] != _HANDSHAKE:
            raise ValueError("it is not a TLS handshake")
        end = offset + 5 + int.from_bytes(header[3:])
        if end > MAX_BYTES:
            break
        if len(data) < end:
            raise Incomplete
        message, offset = message + data[offset + 5 : end], end
        if len(message) >= 4 + (size := int.from_bytes(message[1:4])):
            if message[0] != _CLIENT_HELLO:
                raise ValueError("it is not a ClientHello")
            return message[4 : 4 + size]
    raise ValueError("it is too long")


def server_name(data: bytes) -> str:
    """Empty if it names none. Raises Incomplete, or ValueError."""
    hello = _Fields(_message(data))
    hello.take(2 + 32)  # The version and the random bytes.
    for length_bytes in (1, 2, 1):  # The session, the ciphers and the compression methods.
        hello.sized(length_bytes)
    extensions = hello.sized(2) if hello.rest else hello
    for _ in range(_MAX_EXTENSIONS):
        if not extensions.rest:
            return ""
        kind, body = extensions.number(2), extensions.sized(2)
        if kind == _SERVER_NAME and (listed := body.sized(2)).number(1) == _HOST_NAME:
            return bytes(listed.sized(2).rest).decode("ascii").lower()
    raise ValueError("it is too long")
