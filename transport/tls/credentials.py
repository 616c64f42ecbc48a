"""One party's folder: the authority's certificate, its own certificate and its own key."""

import hashlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ...common.errors import IntFedSVError

AUTHORITY = "authority.pem"
CERTIFICATE = "certificate.pem"
KEY = "key.pem"
REVOKED = "revoked.txt"

LARGEST_PEM = 2**16

Role = Literal["server", "client"]
USAGES = {"server": ExtendedKeyUsageOID.SERVER_AUTH, "client": ExtendedKeyUsageOID.CLIENT_AUTH}

Key = ec.EllipticCurvePrivateKey


@dataclass(frozen=True)
class Credentials:
    directory: Path
    authority: x509.Certificate
    certificate: x509.Certificate
    key: Key

    def check_dates(self) -> None:
        now = datetime.now(UTC)
        for file, certificate in ((CERTIFICATE, self.certificate), (AUTHORITY, self.authority)):
            start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
            if now > end:
                raise IntFedSVError(
                    f"{self.directory / file} expired on {end:%Y-%m-%d}; the operator renews it "
                    "with `intfedsv certs init` or `intfedsv certs sign`"
                )
            if now < start:
                raise IntFedSVError(
                    f"{self.directory / file} is not valid until {start:%Y-%m-%d}; check this "
                    "machine's clock"
                )


def load_credentials(directory: Path, role: Role) -> Credentials:
    """Finds every fault that TLS would later report as no more than a failed handshake."""
    certificate = read_certificate(directory / CERTIFICATE)
    authority = read_certificate(directory / AUTHORITY)
    key = read_key(directory / KEY)
    if x509.ExtendedKeyUsage([USAGES[role]]) not in [each.value for each in certificate.extensions]:
        raise IntFedSVError(
            f"{directory / CERTIFICATE} is not a {role}'s certificate; give the {role}'s own folder"
        )
    if certificate.public_key() != key.public_key():
        raise IntFedSVError(
            f"{directory / CERTIFICATE} was not issued for {directory / KEY}; copy in the "
            "certificate that was, or have a new request signed"
        )
    if not is_issued_by(certificate, authority):
        raise IntFedSVError(
            f"{directory / CERTIFICATE} comes from another authority than {directory / AUTHORITY}; "
            "get both files from the operator again"
        )
    credentials = Credentials(directory, authority, certificate, key)
    credentials.check_dates()
    return credentials


def is_issued_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except ValueError, TypeError, InvalidSignature:
        return False
    return True


def subject_of(kind: str, name: str | None = None) -> x509.Name:
    # A common name holds only 64 bytes, and TLS can take it for a host. A user id is free text.
    attributes = [x509.NameAttribute(NameOID.COMMON_NAME, f"IntFedSV {kind}")]
    return x509.Name(attributes + ([x509.NameAttribute(NameOID.USER_ID, name)] if name else []))


def name_in(subject: x509.Name) -> str:
    """The client's name, or "" if the subject is not a client."""
    names = subject.get_attributes_for_oid(NameOID.USER_ID)
    return str(names[0].value) if len(names) == 1 else ""


def fingerprint(key: PublicKeyTypes) -> str:
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def is_revoked(key: PublicKeyTypes, directory: Path) -> bool:
    """Keys are revoked, not certificates, so that a renewal cannot undo it."""
    return fingerprint(key).encode() in read_file(directory / REVOKED)


def pem(item: x509.Certificate | x509.CertificateSigningRequest | Key) -> bytes:
    if isinstance(item, Key):
        return item.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return item.public_bytes(Encoding.PEM)


def read_file(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise IntFedSVError(
            f"cannot read {path}: {error.strerror}; `intfedsv certs --help` tells how to make it"
        ) from error


def read_pem[Parsed](path: Path, parse: Callable[[bytes], Parsed], what: str) -> Parsed:
    try:
        return parse(read_file(path, LARGEST_PEM))
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise IntFedSVError(
            f"{path} is not {what} in PEM form; copy it again, just as `intfedsv certs` wrote it"
        ) from error


def read_certificate(path: Path) -> x509.Certificate:
    return read_pem(path, x509.load_pem_x509_certificate, "a certificate")


def read_key(path: Path) -> Key:
    key = read_pem(path, lambda data: load_pem_private_key(data, None), "an unencrypted key")
    if not isinstance(key, Key):
        raise IntFedSVError(f"{path} is not an elliptic-curve key; make one with `intfedsv certs`")
    return key


def ensure_key(directory: Path) -> Key:
    """The folder's key, made if there is none. A key is never replaced."""
    path = directory / KEY
    key = read_key(path) if path.exists() else ec.generate_private_key(ec.SECP256R1())
    write_file(path, pem(key), mode=0o600)
    return key


def write_file(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Whole or not at all, and never readable by others on the way. Leaves an equal file alone."""
    try:
        if path.exists() and path.read_bytes() == data:
            if path.stat().st_mode & 0o777 & ~mode:
                path.chmod(mode)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            draft = Path(private, path.name)
            draft.write_bytes(data)
            draft.chmod(mode)
            draft.replace(path)
    except OSError as error:
        raise IntFedSVError(
            f"cannot write {path}: {error.strerror}; choose a folder that you can write to"
        ) from error
