"""Where the API server is and who Berth is to it, as the official client reads them."""

import asyncio
import logging
import ssl
import time
from functools import lru_cache
from typing import Any, NamedTuple

from app.settings import Settings

logger = logging.getLogger(__name__)
_REFRESH_SECONDS = 10


class Access(NamedTuple):
    url: str
    headers: dict[str, str]
    tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None


class Credentials:
    def __init__(self, settings: Settings) -> None:
        """Reads only the credentials that the settings name. Raises ImportError without the extra."""
        from kubernetes import client, config

        self._configuration: Any = client.Configuration()
        loaders: Any = config
        if settings.kubeconfig is None:
            loaders.load_incluster_config(client_configuration=self._configuration)
        else:
            loaders.load_kube_config(
                str(settings.kubeconfig), client_configuration=self._configuration, persist_config=False
            )
        self._access, self._read_at = self._read(), time.monotonic()

    async def current(self) -> Access:
        """Tokens expire, and a new one may come from a file or a program, so that is done on a thread."""
        if time.monotonic() - self._read_at > _REFRESH_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._access = await asyncio.to_thread(self._read)
            except Exception as error:  # the client's loaders raise anything, and its text may quote a secret
                logger.warning("Could not renew the cluster's credentials (%s)", type(error).__name__)
        return self._access

    def _read(self) -> Access:
        known = self._configuration
        headers = {each["key"]: each["value"] for each in known.auth_settings().values() if each["value"]}
        tls = _tls(known.verify_ssl, known.ssl_ca_cert, known.cert_file, known.key_file)
        return Access(known.host, headers, tls, known.tls_server_name, known.proxy)


@lru_cache(maxsize=4)
def _tls(verifies: bool, authority: str | None, certificate: str | None, key: str | None) -> ssl.SSLContext:
    """Connections are pooled by their context, so the same files must give the same one."""
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the authorities of older clusters do not meet it
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(certificate, key)
    return context
