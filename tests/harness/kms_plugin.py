"""A stranger's KMS v2 plugin: python kms_plugin.py SOCKET KEY-FILE [FAULT].

It encodes by hand, so that it shares no mistake with Hangar's messages.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

socket, key_file, fault = [*sys.argv[1:], ""][:3]
cipher = AESGCM(Path(key_file).read_bytes())


def encode(*fields):
    def size(number):
        return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + size(number >> 7)

    return b"".join(bytes([n << 3 | 2]) + size(len(f)) + f for n, f in enumerate(fields, 1))


def decode(message):
    return {field.field_number: field.data for field in UnknownFieldSet(Empty.FromString(message))}


def status(*_):
    return encode(b"v1beta1" if fault == "version" else b"v2", b"ok", b"stranger-1")


def encrypt(request, _):
    plain, nonce = decode(request)[1], os.urandom(12)
    sealed = cipher.encrypt(nonce, plain, None)
    sealed = {"plain": plain, "long": sealed + bytes(1024)}.get(fault, sealed)
    name = b"nonce" if fault == "annotation" else b"nonce.hangar.test"
    return encode(sealed, b"other" if fault == "id" else b"stranger-1", encode(name, nonce))


def decrypt(request, _):
    fields = decode(request)
    plain = cipher.decrypt(decode(fields[4])[2], fields[1], None)
    return encode(plain[::-1] if fault == "garbled" else plain)


server = grpc.server(ThreadPoolExecutor(4))
methods = {
    f.__name__.title(): grpc.unary_unary_rpc_method_handler(f) for f in (status, encrypt, decrypt)
}
server.add_generic_rpc_handlers(
    [grpc.method_handlers_generic_handler("v2.KeyManagementService", methods)]
)
server.add_insecure_port(f"unix:{socket}")
server.start()
server.wait_for_termination()
