"""The connection type `berth`."""

from airflow.sdk import BaseHook, Connection

from berth.client import AsyncClient, Client
from berth.errors import BerthError


class BerthHook(BaseHook):
    """Its host is Berth's URL, or a name to go with its schema and port. Its password is the token."""

    conn_name_attr = "berth_conn_id"
    default_conn_name = "berth_default"
    conn_type = "berth"
    hook_name = "Berth"

    def __init__(self, berth_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.berth_conn_id = berth_conn_id

    def get_conn(self) -> Client:
        return Client(*_address(self.get_connection(self.berth_conn_id)), retry_for="1m")

    async def get_async_conn(self) -> AsyncClient:
        return AsyncClient(*_address(await self.aget_connection(self.berth_conn_id)))

    def test_connection(self) -> tuple[bool, str]:
        try:
            with self.get_conn() as client:
                identity = client.with_options(retry_for=0, timeout=10).tokens.whoami()
        except BerthError as error:
            return False, str(error)
        return True, f"Connected as {identity.role} of tenant {identity.tenant}."


def _address(connection: Connection) -> tuple[str, str]:
    host = connection.host or ""
    url = host if "://" in host else f"{connection.schema or 'http'}://{host}"
    return (f"{url.rstrip('/')}:{connection.port}" if connection.port else url), connection.password or ""
