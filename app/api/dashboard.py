"""The dashboard's files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from app import dashboard

router = APIRouter(include_in_schema=False)
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Referrer-Policy": "no-referrer", "Cache-Control": "no-cache"}


@router.api_route("/", methods=["GET", "HEAD"])
async def get_dashboard(request: Request) -> Response:
    return _send(request, "index.html")


@router.api_route("/dashboard/{path:path}", methods=["GET", "HEAD"])
async def get_dashboard_file(request: Request, path: str) -> Response:
    return _send(request, path)


def _send(request: Request, path: str) -> Response:
    if path not in _files():
        raise HTTPException(404)
    content = _files()[path].read_bytes()
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if issuer := request.state.issuer:
        headers["Content-Security-Policy"] = _POLICY.replace(
            "connect-src", f"connect-src {issuer.token_origin}"
        )
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(path).suffix])


@cache
def _files() -> dict[str, Path]:
    """Only what is listed here is served, so no path from a request reaches the file system."""
    folder = Path(dashboard.__file__).parent
    return {
        file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.suffix in _MEDIA_TYPES
    }
