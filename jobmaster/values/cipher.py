"""Encrypting text under SECRET_KEY, and decrypting it under that or a fallback. `cryptography` is imported on use.

A token is "<id of the key>.<nonce and ciphertext>". The cipher is AES-SIV, which stays safe when a nonce is repeated:
then it shows only whether two texts are equal.
"""

import base64
import hashlib
import os
import re
from functools import lru_cache
from importlib.util import find_spec

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.encoding import force_bytes

from jobmaster.exceptions import CannotDecrypt, JobMasterError

TOKEN = re.compile(r"[0-9a-f]{16}\.[A-Za-z0-9_-]{64,}={0,2}")
# How the error of a job begins that was left alone for want of a key.
LEFT_ALONE = "A worker could not decrypt it, and left it alone."
_KEY_BYTES, _ID_BYTES, _NONCE_BYTES = 64, 8, 16
# Text is padded to a multiple of this, so that a token does not tell how long a password is.
_BLOCK = 32


class NoCryptography(JobMasterError, ImproperlyConfigured):
    def __init__(self, user: str = "A secret argument") -> None:
        super().__init__(f"{user} needs the package cryptography: pip install 'django-jobmaster[secrets]'")


class Damaged(CannotDecrypt):
    """The key is the right one, so no other process would do better."""


def is_installed() -> bool:
    return find_spec("cryptography") is not None


@lru_cache(maxsize=32)
def _derived(secret_key: bytes) -> tuple[str, bytes]:
    """A key's id, and the key."""
    try:
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF
    except ImportError:
        raise NoCryptography from None
    material = HKDF(SHA256(), _ID_BYTES + _KEY_BYTES, salt=None, info=b"jobmaster secret_args 1").derive(secret_key)
    return material[:_ID_BYTES].hex(), material[_ID_BYTES:]


def current_key_id() -> str:
    return _derived(force_bytes(settings.SECRET_KEY))[0]


def key_id_of(token: str) -> str:
    return token.partition(".")[0]


def encrypt(json_text: str, place: str | None = None) -> str:
    """Each call gives a new token, unless it names a `place`: there, the same text and key give the same token."""
    key_id, key = _derived(force_bytes(settings.SECRET_KEY))
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    nonce = os.urandom(_NONCE_BYTES) if place is None else hashlib.sha256(place.encode()).digest()[:_NONCE_BYTES]
    data = json_text.encode()
    sealed = AESSIV(key).encrypt(data + b" " * (-len(data) % _BLOCK), [nonce])
    return f"{key_id}.{base64.urlsafe_b64encode(nonce + sealed).decode()}"


def decrypt(token: str) -> str:
    key_id, _, body = token.partition(".")
    try:
        keys = dict(_derived(force_bytes(one)) for one in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS))
    except NoCryptography as error:
        raise CannotDecrypt(str(error)) from None
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    if key_id not in keys:
        raise CannotDecrypt(
            f"A secret argument was encrypted with a key (id {key_id}) that is neither SECRET_KEY nor among "
            "SECRET_KEY_FALLBACKS here."
        )
    try:
        data = base64.urlsafe_b64decode(body)
        return AESSIV(keys[key_id]).decrypt(data[_NONCE_BYTES:], [data[:_NONCE_BYTES]]).decode().rstrip(" ")
    except (InvalidTag, ValueError):
        raise Damaged("A secret argument has been changed since it was encrypted, and cannot be read.") from None
