"""Creates certificates, checks whether they need renewal, and splits CA bundles."""

import ipaddress
import re
import ssl
import tempfile
from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dgd_admission.api.names import MANAGER

LIFETIME = timedelta(days=365)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


class KeyPair(NamedTuple):
    """A certificate, its key and its CA certificate, all as PEM."""

    certificate: bytes
    key: bytes
    authority: bytes

    @property
    def parsed(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate)

    def load_into(self, context: ssl.SSLContext) -> None:
        """Raises `ssl.SSLError` for a broken or mismatched pair, and leaves `context` unusable."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pair.pem")
            path.write_bytes(self.certificate + b"\n" + self.key)
            context.load_cert_chain(path, password="")

    def is_usable(self) -> bool:
        try:
            self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        except ssl.SSLError:
            return False
        return True


def self_signed(hosts: Collection[str], now: datetime) -> KeyPair:
    """Returns a self-signed certificate that is no CA, so its key can sign no other certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # During a renewal a bundle has two certificates, which some clients tell apart by subject.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{MANAGER} {serial:x}")])
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_host, sorted(hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(certificate, private, certificate)


def needs_renewal(pair: KeyPair, hosts: Collection[str], now: datetime) -> bool:
    """True for a pair that is broken, lacks a host, or is in the last third of its life."""
    try:
        certificate = pair.parsed
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, x509.ExtensionNotFound):
        return True
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return (
        now > end - (end - start) / 3
        or any(_host(host) not in names for host in hosts)
        or not (split(pair.authority) and pair.is_usable())
    )


def split(bundle: bytes) -> list[bytes]:
    """The distinct certificates of a bundle, in order."""
    return list(dict.fromkeys(pem + b"\n" for pem in _PEM.findall(bundle)))


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
