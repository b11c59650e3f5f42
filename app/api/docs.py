"""The page on which to try the API. Its addresses are relative, so it works under a proxy's path prefix."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)
router.mount(
    "/static-offline-docs", StaticFiles(packages=[("fastapi_offline", "static")]), "static-offline-docs"
)
_PAGE = """<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8" />
    <meta name="viewport" content="width=device-width, initial-scale=1" />
    <title>Berth API</title>
    <link rel="icon" href="dashboard/icon.svg" />
    <link rel="stylesheet" href="static-offline-docs/swagger-ui.css" />
    <script src="static-offline-docs/swagger-ui-bundle.js"></script>
  </head>
  <body>
    <div id="swagger-ui"></div>
    <script type="module">
      const described = await (await fetch("openapi.json")).json();
      // The page would send a parameter's example as if it had been typed.
      for (const operation of Object.values(described.paths).flatMap(Object.values)) {
        for (const parameter of operation.parameters?.filter(({ required }) => !required) ?? []) {
          delete parameter.example;
          delete parameter.schema.examples;
        }
      }
      const servers = [{ url: new URL(".", location).href.slice(0, -1) }];
      SwaggerUIBundle({ spec: { ...described, servers }, dom_id: "#swagger-ui", deepLinking: true });
    </script>
  </body>
</html>
"""


@router.get("/docs")
async def get_docs() -> HTMLResponse:
    return HTMLResponse(_PAGE)
