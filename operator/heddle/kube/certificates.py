"""Self-signed certificates, so that Heddle needs no authority."""

import contextlib
import ipaddress
import os
import ssl
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class KeyPair(NamedTuple):
    certificate: bytes
    key: bytes


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def self_signed(host: str, life: timedelta) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    serial, now = x509.random_serial_number(), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"heddle-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - timedelta(hours=1), now + life)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()),
    )


def time_left(certificate: bytes, host: str) -> timedelta:
    """For how much longer a certificate serves this host. One that is unreadable, or for another, has no time left."""
    try:
        parsed = x509.load_pem_x509_certificate(certificate)
        hosts = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return timedelta()
    return parsed.not_valid_after_utc - datetime.now(UTC) if _alternative_name(host) in hosts else timedelta()


def load(context: ssl.SSLContext, keys: KeyPair) -> None:
    """OpenSSL reads only files, and there may be nowhere to write one, so it gets pipes."""
    with contextlib.ExitStack() as pipes:
        paths = []
        for pem in keys:
            reader, writer = os.pipe()
            pipes.callback(os.close, reader)
            with os.fdopen(writer, "wb") as end:
                end.write(pem)
            paths.append(f"/dev/fd/{reader}")
        context.load_cert_chain(*paths)
