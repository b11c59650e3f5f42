"""What a person does on a page, and what the network does to it."""

import json

from playwright.sync_api import expect

_DROP = """(target, text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "dropped"));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def press(scope, name):
    button(scope, name).click()


def fill(scope, fields):
    """By label. It types into a text field, and chooses in a list."""
    for label, value in fields.items():
        field = scope.get_by_label(label, exact=True)
        is_list = field.evaluate("field => field.tagName") == "SELECT"
        field.select_option(value) if is_list else field.fill(value)


def complete(page, opener, fields, confirm):
    """Open a dialog, fill it in and confirm it."""
    dialog = page.get_by_role("dialog")
    press(page, opener)
    fill(dialog, fields)
    press(dialog, confirm)
    expect(dialog).to_have_count(0)


def drop(target, content):
    target.evaluate(_DROP, content if isinstance(content, str) else json.dumps(content))


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def names_in(page):
    return page.locator("tbody td:first-child :is(a, strong)")


def on_next_change(page, handle):
    """Hand `handle` the route of the next request that is neither a read nor a dry run."""
    waiting = [handle]

    def intercept(route):
        request = route.request
        if waiting and request.method != "GET" and "dry_run" not in request.url:
            waiting.pop()(route)
        else:
            route.fallback()

    page.route("**/v1/**", intercept)


def lose_the_next_reply(page):
    on_next_change(page, lambda route: (route.fetch(), route.abort()))
