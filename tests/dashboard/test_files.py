"""How the dashboard's files are served."""

from tests.harness import expect


def test_the_files_need_no_token_and_forbid_inline_code(secured):
    stranger = secured.client()
    page, script = stranger.get("/"), stranger.get("/dashboard/main.js")

    assert page.headers["content-type"].startswith("text/html")
    assert script.headers["content-type"].startswith("text/javascript")
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert (
        stranger.get("/dashboard/main.js", headers={"If-None-Match": script.headers["etag"]}).status_code
        == 304
    )


def test_other_paths_and_methods_get_problems(berth):
    for path in ("/nowhere", "/dashboard/nowhere.js", "/dashboard/__init__.py", "/dashboard/..%2Fmain.py"):
        expect(berth.get(path), 404, "not_found")
    for path in ("/", "/dashboard/main.js"):
        expect(berth.post(path), 405, "method_not_allowed")
