import ssl

from hangar._support.files import memory_file


def client_context(ca: bytes | None, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
    """Trust `ca`, or without one the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like Go, accept an intermediate CA as the anchor: users bring those.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca:
        with memory_file(ca) as path:
            context.load_verify_locations(path)
    else:
        context.load_default_certs()
    if certificate:
        with memory_file(certificate + b"\n" + key) as path:
            context.load_cert_chain(path, password="")
    return context
