"""`berth login`, `berth logout` and `berth whoami`."""

import os

from berth.cli import terminal
from berth.cli.exits import bad_input
from berth.cli.options import Json
from berth.client import Client
from berth.errors import Refused, Unavailable
from berth.replies import Document
from berth.transport import login_file


def login(client: Client) -> None:
    """Sign in through the organisation's single sign-on, with a browser on any device."""
    from berth.login import sign_in

    sign_on = _sign_on(client.url)
    try:
        sign_in(sign_on, login_file(client.url), _tell)
    except OSError as error:
        raise bad_input(f"Cannot keep the login in {error.filename}: {error.strerror}.") from None
    if os.getenv("BERTH_TOKEN"):
        terminal.note("BERTH_TOKEN is set, and is used in place of this login; unset it.")
    with Client(client.url) as signed_in:
        _describe(signed_in.tokens.whoami())


def logout(client: Client) -> None:
    """Delete the login to this Berth, and revoke it at the issuer."""
    from berth.login import sign_out

    try:
        sign_out(login_file(client.url))
    except OSError as error:
        raise bad_input(f"Cannot delete the login in {error.filename}: {error.strerror}.") from None
    except Unavailable as error:
        terminal.note(f"The login is deleted here, but not revoked; end its session at the issuer. {error}")
    terminal.say(f"Signed out of {client.url}.")


def whoami(client: Client, as_json: Json = False) -> None:
    """Show whom Berth takes you for."""
    terminal.show(client.tokens.whoami(), as_json, _describe)


def _sign_on(url: str) -> Document:
    """Berth tells a caller with no token where to get one."""
    try:
        with Client(url, token="") as anonymous:
            anonymous.tokens.whoami()
    except Refused as refusal:
        if sign_on := refusal.problem.get("sign_on"):
            return dict(sign_on)
        raise bad_input(f"This Berth offers no single sign-on at present. {refusal.problem.detail}") from None
    raise bad_input("This Berth needs no login.")


def _tell(address: str, code: str) -> None:
    terminal.note(f"Open {address} and confirm the code {code}.")


def _describe(identity: Document) -> None:
    roles = ", ".join(f"{role} of {tenant}" for tenant, role in identity["roles"].items())
    if identity["role"] == "admin":
        roles = f"admin of {', '.join(identity['pools'])}" if identity["pools"] else "admin"
    terminal.details({"User": identity["user"] or "none", "Role": roles})
