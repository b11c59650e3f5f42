"""Single sign-on by the device flow (RFC 8628), and the credentials that it leaves for later clients."""

import asyncio
import base64
import fcntl
import json
import os
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from berth.errors import BerthError, Refused, Unavailable
from berth.replies import Document, Problem

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_POLL_SECONDS = 5
_EARLY_SECONDS = 30
"""A token is renewed this long before it expires, so that it outlasts a long poll."""


def sign_in(sign_on: Document, file: Path, tell: Callable[[Document], None]) -> None:
    """`sign_on` is from Berth's 401. `tell` gets the address and the code that the person must open."""
    if not sign_on["device_authorization_endpoint"]:
        raise _denied({"error": "it has no device flow; ask an admin for a token"})
    device = _post(sign_on, "device_authorization_endpoint", scope=sign_on["scope"])
    if "device_code" not in device:
        raise _denied(device)
    tell(device)
    pause_seconds, deadline = device.get("interval", _POLL_SECONDS), time.monotonic() + device["expires_in"]
    while time.monotonic() < deadline:
        time.sleep(pause_seconds)
        reply = _post(sign_on, "token_endpoint", grant_type=_DEVICE_GRANT, device_code=device["device_code"])
        if reply.get("error") == "slow_down":
            pause_seconds += _POLL_SECONDS
        elif reply.get("error") != "authorization_pending":
            with _locked(file):
                _save(file, {"sign_on": sign_on}, reply)
            return
    raise _denied({"error": "the code was not entered in time"})


class SavedLogin(httpx.Auth):
    """Sends the saved token, and renews it as it runs out, so that work may last longer than a token."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._saved: Document = {"token": "", "expires": 0}

    def sync_auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        if self._is_stale():
            self._renew()
        yield self._signed(request)

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if self._is_stale():
            await asyncio.to_thread(self._renew)
        yield self._signed(request)

    def _signed(self, request: httpx.Request) -> httpx.Request:
        request.headers["Authorization"] = f"Bearer {self._saved['token']}".strip()
        return request

    def _is_stale(self) -> bool:
        return bool(self._saved["expires"] - _EARLY_SECONDS < time.time())

    def _renew(self) -> None:
        """One process at a time: an issuer revokes the login if a refresh token is used twice."""
        # If this fails, the old token is sent. It may still be good, and else Berth says what to do.
        with suppress(OSError, ValueError, BerthError), _locked(self._file):
            self._saved = saved = json.loads(self._file.read_bytes())
            if self._is_stale() and (refresh := saved["refresh_token"]):
                grant = {"grant_type": "refresh_token", "refresh_token": refresh}
                self._saved = _save(self._file, saved, _post(saved["sign_on"], "token_endpoint", **grant))


def _post(sign_on: Document, endpoint: str, **fields: str) -> Document:
    url = sign_on[endpoint]
    common = {name: sign_on[name] for name in ("client_id", "resource") if sign_on[name]}
    try:
        return dict(httpx.post(url, data=common | fields, trust_env=url.startswith("https:")).json())
    except (httpx.HTTPError, ValueError) as error:
        raise Unavailable(f"Cannot reach the sign-on issuer at {sign_on['issuer']}: {error}.") from None


def _save(file: Path, saved: Document, reply: Document) -> Document:
    if "error" in reply:
        raise _denied(reply)
    audience = saved["sign_on"]["audience"]
    for token in (reply.get("access_token", ""), reply.get("id_token", "")):
        claims = _claims(token)
        if audience in (claims["aud"] if isinstance(claims.get("aud"), list) else [claims.get("aud")]):
            refresh = reply.get("refresh_token", saved.get("refresh_token"))
            saved = saved | {"token": token, "expires": claims.get("exp", 0), "refresh_token": refresh}
            draft = file.with_suffix(".new")
            with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as text:
                json.dump(saved, text)
            draft.replace(file)
            return saved
    raise _denied({"error": f"it gave no JWT for the audience {audience!r}; tell an admin"})


def _claims(token: str) -> Document:
    """Unverified, which is enough to choose a token: Berth verifies it."""
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (IndexError, TypeError, ValueError):
        return {}


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _denied(reply: Document) -> Refused:
    cause = str(reply.get("error_description") or reply.get("error")).rstrip(".")
    return Refused(
        Problem(status=401, code="unauthenticated", detail=f"The issuer did not sign you in: {cause}.")
    )
