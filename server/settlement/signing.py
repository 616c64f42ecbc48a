"""The operator's Ed25519 key. Clients note its public half, and it signs every settlement."""

from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ...common.errors import IntFedSVError
from ...common.private_files import write_private

KEY_FILE = "signing.key"
PURPOSE = b"IntFedSV settlement "


def public_key(folder: Path) -> str:
    return _key(folder).public_key().public_bytes_raw().hex()


def sign(folder: Path, seal: str) -> str:
    return _key(folder).sign(PURPOSE + seal.encode()).hex()


def is_signed(seal: str, signature: str, operator: str) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(operator))
        key.verify(bytes.fromhex(signature), PURPOSE + seal.encode())
    except InvalidSignature, ValueError:
        return False
    return True


def _key(folder: Path) -> Ed25519PrivateKey:
    """Made at its first use."""
    path = folder / KEY_FILE
    try:
        if not path.exists():
            write_private(path, Ed25519PrivateKey.generate().private_bytes_raw().hex().encode())
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(path.read_text("ascii")))
    except OSError as error:
        raise IntFedSVError(f"cannot use the signing key {path}: {error.strerror}") from error
    except ValueError as error:
        raise IntFedSVError(f"{path} is no signing key: restore it from a copy") from error
