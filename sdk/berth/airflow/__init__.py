"""The provider for Airflow 3. Airflow imports this while it starts, so it must not import Airflow."""

from typing import Any

from berth import __version__


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "berth-sdk",
        "name": "Berth",
        "description": "Reserve resources in Berth for the length of some tasks.",
        "versions": [__version__],
        "connection-types": [
            {
                "connection-type": "berth",
                "hook-class-name": "berth.airflow.hooks.BerthHook",
                "hook-name": "Berth",
                "ui-field-behaviour": {
                    "hidden-fields": ["login", "extra"],
                    "relabeling": {"schema": "Scheme", "password": "Token"},
                    "placeholders": {"host": "https://berth.example.org", "schema": "http or https"},
                },
            }
        ],
    }
