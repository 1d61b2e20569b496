"""The webhook's certificates, as they are kept in a Secret.

The API server trusts three: the one being served, the one before it, and the one after it. So the next is trusted
long before it is served, and a replica that is slow to change over is trusted still.
"""

import base64
from datetime import timedelta
from typing import NamedTuple, Self

from heddle.kube.certificates import KeyPair, self_signed, time_left
from heddle.model.wire import Json

SECRET = "heddle-webhook"
TERM = timedelta(days=365)
_KEYS = ("tls.crt", "tls.key", "next.crt", "next.key", "previous.crt")


class Keyring(NamedTuple):
    current: KeyPair
    following: KeyPair
    previous: bytes

    @classmethod
    def from_secret(cls, secret: Json | None) -> Self:
        parts = [base64.b64decode((secret or {}).get("data", {}).get(key, "")) for key in _KEYS]
        return cls(KeyPair(*parts[:2]), KeyPair(*parts[2:4]), parts[4])

    @property
    def data(self) -> dict[str, str]:
        parts = (*self.current, *self.following, self.previous)
        return {key: base64.b64encode(part).decode() for key, part in zip(_KEYS, parts, strict=True) if part}

    @property
    def bundle(self) -> str:
        return base64.b64encode(self.previous + self.current.certificate + self.following.certificate).decode()

    def renewed(self, host: str) -> "Keyring":
        fire = self
        while time_left(fire.current.certificate, host) < TERM / 3:
            term = max(time_left(fire.following.certificate, host), timedelta()) + TERM
            fire = Keyring(fire.following, self_signed(host, term), fire.current.certificate)
        return fire
