"""`berth login` and the dashboard, each through the provider's own pages."""

import asyncio
import json
import re

import httpx
import pytest
from playwright.sync_api import expect

import berth as sdk
from tests.cli.conftest import command_for
from tests.lengths import long_case
from tests.sign_on.provider import API

__all__ = ["command_for"]
SHORTER_THAN_THE_MARGIN = 20
"""Seconds. A client renews such a token before every request."""


def log_in(cli, provider, user):
    process = cli.spawn("login")
    provider.approve(re.search(r"http\S+", process.stderr.readline())[0], user)
    return process.wait(60), process.stdout.read() + process.stderr.read()


@pytest.mark.parametrize(
    "settings", [{}, {"oidc_audience": API, "oidc_client_id": "berth"}], ids=["id", "access"]
)
def test_a_login_serves_the_command_and_the_package_and_renews_itself(
    provider, institute, command_for, home, settings
):
    provider.start(seconds=SHORTER_THAN_THE_MARGIN)
    berth = institute(**settings)
    cli = command_for(berth)
    assert "berth login" in cli("whoami", exits=77).stderr
    status, said = log_in(cli, provider, "ada")
    assert (status, "scheduler of vision" in said) == (0, True), said
    (file,) = home.glob("*.json")
    assert file.stat().st_mode & 0o077 == 0
    first = json.loads(file.read_text())

    assert cli.json("reserve", "--cpu", 1)["user"] == "ada"
    assert "vision (ada)" in cli("reservations", "list", "--user", "ada").stdout
    cli("reserve", "--cpu", 1, "--user", "bob", exits=77)

    async def ask_together():
        async with sdk.AsyncClient(berth.url) as client:
            return await asyncio.gather(*(client.tokens.whoami() for _ in range(3)))

    assert [identity.user for identity in asyncio.run(ask_together())] == ["ada"] * 3
    assert json.loads(file.read_text())["refresh_token"] != first["refresh_token"]
    provider.stop()
    assert cli.json("whoami")["user"] == "ada"
    cli("whoami", "--url", berth.url.replace("127.0.0.1", "localhost"), exits=77)
    assert "not revoked" in cli("logout").stderr
    cli("whoami", exits=77)


def test_groups_come_from_userinfo_and_logout_revokes_the_refresh_token(
    provider, institute, command_for, home
):
    provider.start(is_thin=True)
    cli = command_for(institute())
    assert "scheduler of vision" in log_in(cli, provider, "ada")[1]
    (file,) = home.glob("*.json")
    assert "~" in json.loads(file.read_text())["token"]
    grant = {"grant_type": "refresh_token", "refresh_token": json.loads(file.read_text())["refresh_token"]}
    assert not cli("logout").stderr
    reply = httpx.post(f"{provider.url}/token", data=grant | {"client_id": "berth"}, trust_env=False)
    assert reply.json()["error"] == "invalid_grant"


def test_a_login_that_is_denied_or_not_on_offer_says_so(provider, institute, launch, command_for, home):
    assert "needs no login" in command_for(launch())("login", exits=2).stderr
    cli = command_for(institute())
    assert "cannot be reached" in cli("login", exits=2).stderr
    provider.start()
    status, said = log_in(cli, provider, "mallory")
    assert (status, "did not sign you in" in said) == (77, True), said
    assert not list(home.glob("*.json"))


@pytest.mark.parametrize(
    "is_thin", [False, long_case(True)], ids=["groups in the token", "groups at userinfo"]
)
def test_the_dashboard_signs_on_and_offers_only_what_the_person_may_do(provider, institute, page, is_thin):
    berth = institute()
    provider.start(f"{berth.url}/", SHORTER_THAN_THE_MARGIN, is_thin=is_thin)
    for user in ("ada", "bob"):
        berth.reserve({"cpu": 1}, tenant="vision", user=user, name=f"job of {user}")

    def sign_on(user):
        page.context.clear_cookies()
        page.get_by_role("button", name="Use single sign-on").click()
        page.locator("input[name=login]").fill(user)
        page.get_by_role("button", name="Log in").click()

    page.goto(f"{berth.url}/?code=stolen&state=forged")
    expect(page.get_by_role("alert")).to_contain_text("not begun in this tab")
    sign_on("guest")
    expect(page.get_by_role("alert")).to_contain_text("No group of user 'guest'")

    page.goto(f"{berth.url}/#/reservations")
    sign_on("bob")
    expect(page.locator("footer")).to_contain_text("finance · viewer, speech · scheduler")
    assert page.url == f"{berth.url}/#/reservations"
    releases = {
        user: page.get_by_role("row").filter(has_text=f"job of {user}").get_by_role("button", name="Release")
        for user in ("ada", "bob")
    }
    expect(releases["bob"]).to_have_count(1)
    expect(releases["ada"]).to_have_count(0)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Use single sign-on")).to_be_visible()


@pytest.mark.long
def test_the_dashboard_explains_an_absent_issuer_a_lost_role_and_signs_on_someone_else(
    provider, institute, page
):
    berth = institute()
    page.goto(berth.url)
    expect(page.locator("form")).to_contain_text("its issuer cannot be reached")
    provider.start(f"{berth.url}/")
    page.reload()

    def sign_on(opener, user):
        page.get_by_role("button", name=opener).click()
        page.locator("input[name=login]").fill(user)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("footer")).to_contain_text(user)

    sign_on("Use single sign-on", "ada")
    berth.put("/v1/tenants/vision", json={"oidc_groups": {}}).raise_for_status()
    expect(page.get_by_role("alert")).to_contain_text("No group of user 'ada'")
    expect(page.locator("nav")).to_have_count(0)

    page.route(
        f"{provider.url}/token", lambda route: route.fulfill(body="<h1>Down for maintenance</h1>"), times=1
    )
    page.get_by_role("button", name="Use single sign-on").click()
    expect(page.get_by_role("alert")).to_contain_text("is not answering")
    sign_on("Sign on as someone else", "bob")
