"""Single sign-on: what an OpenID Connect issuer publishes, and the check of its tokens."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx
import jwt
import msgspec
from jwt.utils import base64url_encode

from app.api.schemas.problems import SignOn
from app.errors import ForbiddenError, IssuerUnavailableError, UnauthenticatedError, quoted
from app.ledger.names import check_user
from app.settings import Settings, is_private_channel

logger = logging.getLogger(__name__)

_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""Only those with a public key: a token signed with `none`, or with that key as an HMAC secret, is forged."""
_WANTED_SCOPES = ("profile", "email", "groups", "offline_access")
_SKEW_SECONDS = 30
_FETCH_SECONDS = 3
_REFRESH_SECONDS = 300
_PAUSE_SECONDS = 1
"""The least time between fetches, so that made-up key ids cannot flood the issuer."""
_MOST_USERINFOS = 10_000
_OTHER_NAMES = {"https://accounts.google.com": ["accounts.google.com"]}
"""Google says that `iss` may be either."""


class Person(NamedTuple):
    subject: str
    user: str
    groups: frozenset[str]
    seconds_left: float


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str | None = None
    device_authorization_endpoint: str | None = None
    token_endpoint: str | None = None
    userinfo_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] = []


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class Issuer:
    """It keeps the last keys that it could fetch, for as long as the issuer is away."""

    def __init__(self, url: str, audience: str, settings: Settings) -> None:
        self._url, self._audience, self._settings = url, audience, settings
        self._discovery: _Discovery | None = None
        self._keys: list[dict[str, Any]] = []
        self._failure: str | None = None
        self._claim_names = [settings.oidc_user_claim, settings.oidc_groups_claim]
        self._userinfos: dict[str, asyncio.Task[dict[str, Any]]] = {}
        self._wanted = asyncio.Event()
        self._fetched = asyncio.Event()

    async def verify(self, bearer: str, now_seconds: float) -> Person:
        """`bearer` is a JWT. An ID token may be followed by `~` and the access token that came with it."""
        token, _, access_token = bearer.partition("~")
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in _ALGORITHMS:
                raise jwt.InvalidAlgorithmError("it is not signed with a private key")
            if not self._keys_for(header):  # the issuer may have a new one
                await self._fetch_soon()
            claims = self._decode(token, header)
            _check_times(claims, now_seconds)
            if access_token and self._lacks_claims(claims) and not self._has_too_many_groups(claims):
                claims = await self._userinfo(bearer, access_token, claims) | claims
            return self._person(claims, now_seconds)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            cause = str(error)[:200].rstrip(".")
            raise UnauthenticatedError(f"This sign-on token is refused ({cause}); sign in again.") from None

    async def sign_on(self) -> SignOn | None:
        """What a client needs to get a token. None until the issuer has been reached once."""
        if self._discovery is None:
            await self._fetch_soon()
        if (found := self._discovery) is None:
            return None
        client_id = self._settings.oidc_client_id or self._audience
        offered = [scope for scope in _WANTED_SCOPES if scope in found.scopes_supported]
        scope = self._settings.oidc_scope or " ".join(["openid", *offered])
        # Entra refuses `resource`, and takes the audience from a scope such as api://berth/.default.
        in_scope = any(each.startswith(f"{self._audience.rstrip('/')}/") for each in scope.split())
        names_resource = client_id != self._audience and urlsplit(self._audience).scheme and not in_scope
        secret = self._settings.oidc_public_client_secret
        return {
            "issuer": self._url,
            "audience": self._audience,
            "client_id": client_id,
            "client_secret": secret,
            "scope": scope,
            "claims": self._claim_names,
            "resource": self._audience if names_resource else None,
            "authorization_endpoint": None if secret else found.authorization_endpoint,
            "device_authorization_endpoint": found.device_authorization_endpoint,
            "token_endpoint": found.token_endpoint,
            "revocation_endpoint": found.revocation_endpoint,
        }

    @property
    def token_origin(self) -> str:
        """Where the dashboard fetches its token from."""
        parts = urlsplit((self._discovery and self._discovery.token_endpoint) or self._url)
        return f"{parts.scheme}://{parts.netloc}"

    async def follow(self) -> None:
        """Fetch the keys now and then, so that one which is withdrawn stops working, and when asked."""
        while True:
            self._wanted.clear()
            fetched, self._fetched = self._fetched, asyncio.Event()
            await self._fetch()
            fetched.set()
            await asyncio.sleep(_PAUSE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _REFRESH_SECONDS)

    async def _fetch_soon(self) -> None:
        """Wait for a fetch that has not begun yet."""
        self._wanted.set()
        await self._fetched.wait()

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                where = f"{self._url.rstrip('/')}/.well-known/openid-configuration"
                discovery = msgspec.json.decode(await _get(where), type=_Discovery)
                if discovery.issuer != self._url:
                    raise ValueError(f"it calls itself {quoted(discovery.issuer)}")
                keys = msgspec.json.decode(await _get(discovery.jwks_uri), type=_KeySet).keys
                if not keys:
                    raise ValueError("it lists none")
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, OSError, ValueError) as error:
            failure = str(error) or type(error).__name__
            if failure != self._failure:
                logger.warning("The keys of the issuer %s cannot be fetched: %s", self._url, failure)
            self._failure = failure
        else:
            self._discovery, self._failure = discovery, None
            self._keys = [key for key in keys if key.get("use", "sig") == "sig"]

    def _keys_for(self, header: dict[str, Any]) -> list[dict[str, Any]]:
        return [key for key in self._keys if header.get("kid") in (None, key.get("kid"))]

    def _decode(self, token: str, header: dict[str, Any]) -> dict[str, Any]:
        keys, algorithm = self._keys_for(header), header["alg"]
        if not keys and self._failure:
            raise _unreachable("its keys")
        if len(keys) != 1:  # OpenID Connect requires a key id wherever there are several keys
            raise jwt.InvalidKeyError("its key is unknown")
        claims: dict[str, Any] = jwt.decode(
            token,
            jwt.PyJWK(keys[0], algorithm).key,
            [keys[0].get("alg", algorithm)],
            {"require": ["exp", "sub"], "verify_exp": False, "verify_nbf": False, "verify_iat": False},
            audience=self._audience,
            issuer=[self._url, *_OTHER_NAMES.get(self._url, ())],
        )
        return claims

    def _lacks_claims(self, claims: dict[str, Any]) -> bool:
        return any(_claim(claims, name) is None for name in self._claim_names)

    def _has_too_many_groups(self, claims: dict[str, Any]) -> bool:
        """Past 200 groups, Entra sends a pointer or a flag in their place."""
        name = self._settings.oidc_groups_claim
        is_elsewhere = name in claims.get("_claim_names", ()) or (name == "groups" and "hasgroups" in claims)
        return is_elsewhere and name not in claims

    async def _userinfo(self, bearer: str, access_token: str, claims: dict[str, Any]) -> dict[str, Any]:
        """What a thin ID token, such as Okta's, leaves out. Issuers limit this call, so it is made once."""
        if "at_hash" in claims and claims["at_hash"] not in _hashes(access_token):
            raise jwt.InvalidTokenError("the access token is not the one that came with it")
        if bearer not in self._userinfos:
            if len(self._userinfos) >= _MOST_USERINFOS:
                del self._userinfos[next(iter(self._userinfos))]
            self._userinfos[bearer] = asyncio.create_task(self._fetch_userinfo(access_token))
        try:
            found = await asyncio.shield(self._userinfos[bearer])
        except Exception:
            self._userinfos.pop(bearer, None)
            raise
        if found and found.get("sub") != claims["sub"]:
            raise jwt.InvalidTokenError("the access token is another person's")
        return found

    async def _fetch_userinfo(self, access_token: str) -> dict[str, Any]:
        if not (url := self._discovery and self._discovery.userinfo_endpoint):
            return {}
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                content = await _get(url, Authorization=f"Bearer {access_token}")
            return msgspec.json.decode(content, type=dict[str, Any])
        except (httpx.HTTPError, httpx.InvalidURL, msgspec.DecodeError, OSError) as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
            if status in (400, 401, 403):
                raise jwt.InvalidTokenError("the issuer refuses its access token") from None
            raise _unreachable("this person's groups") from None

    def _person(self, claims: dict[str, Any], now_seconds: float) -> Person:
        user = _claim(claims, self._settings.oidc_user_claim)
        if not isinstance(user, str):
            raise jwt.MissingRequiredClaimError(self._settings.oidc_user_claim)
        if self._settings.oidc_user_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise jwt.InvalidTokenError("its email address is not verified")
        if self._has_too_many_groups(claims):
            raise ForbiddenError(
                f"User {quoted(user)} is in too many groups for the issuer to list them in a token; an admin "
                "has it send only the groups that are assigned to this application, or uses app roles."
            )
        given = _claim(claims, self._settings.oidc_groups_claim)
        groups = given if isinstance(given, list) else [given]
        names = frozenset(group for group in groups if isinstance(group, str))
        return Person(check_user(claims["sub"]), check_user(user), names, int(claims["exp"]) - now_seconds)


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Issuer | None]:
    """Berth starts without waiting for the issuer."""
    if settings.oidc_issuer is None or settings.oidc_audience is None:
        yield None
        return
    issuer = Issuer(settings.oidc_issuer, settings.oidc_audience, settings)
    following = asyncio.create_task(issuer.follow())
    try:
        yield issuer
    finally:
        following.cancel()


async def _get(url: str, **headers: str) -> bytes:
    if not is_private_channel(url):
        raise ValueError(f"{quoted(url)} is not https")
    async with httpx.AsyncClient(trust_env=url.startswith("https:")) as client:  # loopback needs no proxy
        return (await client.get(url, headers=headers)).raise_for_status().content


def _check_times(claims: dict[str, Any], now_seconds: float) -> None:
    """By the ledger's clock. PyJWT would read the machine's, which may step."""
    if int(claims["exp"]) <= now_seconds:
        raise jwt.ExpiredSignatureError("it has expired")
    if max(int(claims.get(name, 0)) for name in ("iat", "nbf")) > now_seconds + _SKEW_SECONDS:
        raise jwt.ImmatureSignatureError("it is not valid yet")


def _unreachable(what: str) -> IssuerUnavailableError:
    """Not a 401, since the token may well be good."""
    return IssuerUnavailableError(f"The sign-on issuer cannot be reached for {what}; retry shortly.")


def _hashes(access_token: str) -> list[str]:
    """What `at_hash` may be: the left half of a digest of the size that the signature uses."""
    digests = [hashlib.new(name, access_token.encode()).digest() for name in ("sha256", "sha384", "sha512")]
    return [base64url_encode(digest[: len(digest) // 2]).decode() for digest in digests]


def _claim(claims: Any, name: str) -> object:
    """A claim by its name, or else by a dotted path such as `realm_access.roles`."""
    for step in [name] if name in claims else name.split("."):
        claims = claims.get(step) if isinstance(claims, dict) else None
    return claims
