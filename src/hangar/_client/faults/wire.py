"""An API server's errors and watch events, as bytes."""

import json

from hangar._kube import protobuf
from hangar._kube.objects import Object

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    409: "Conflict",
    410: "Expired",
    413: "RequestEntityTooLarge",
    422: "Invalid",
    429: "TooManyRequests",
    500: "InternalError",
    503: "ServiceUnavailable",
    504: "Timeout",
}
_EXPIRED = "too old resource version (injected by Hangar)"


def status(code: int, message: str) -> Object:
    failure: Object = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    failure |= {"message": message, "reason": _REASONS.get(code, ""), "code": code}
    return failure | ({"details": {"retryAfterSeconds": 1}} if code == 429 else {})


def whole_events(received: bytearray, is_protobuf: bool) -> bytes:
    """Takes them out of `received`."""
    end = 0 if is_protobuf else received.rfind(b"\n") + 1
    while is_protobuf and (following := end + 4 + int.from_bytes(received[end : end + 4])) <= len(
        received
    ):
        end = following
    events = bytes(received[:end])
    del received[:end]
    return events


def expiry_event(is_protobuf: bool) -> bytes:
    if not is_protobuf:
        return json.dumps({"type": "ERROR", "object": status(410, _EXPIRED)}).encode() + b"\n"
    field = protobuf.encoded
    code = b"\x30\x9a\x03"  # Field 6, as the varint 410.
    error = field(2, b"Failure") + field(3, _EXPIRED.encode()) + field(4, b"Expired") + code
    envelope = protobuf.MAGIC + field(1, field(1, b"v1") + field(2, b"Status")) + field(2, error)
    event = field(1, b"ERROR") + field(2, field(1, envelope))
    return len(event).to_bytes(4) + event
