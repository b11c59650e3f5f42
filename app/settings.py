"""Every setting, read from `BERTH_*` environment variables. docs/settings.md lists them."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Limits(BaseSettings):
    """How much one request may ask. Input past a limit is refused before it is expanded."""

    model_config = SettingsConfigDict(env_prefix="BERTH_", env_ignore_empty=True, frozen=True)

    max_body_bytes: PositiveInt = 32 * 2**20
    max_dag_tasks: PositiveInt = 100_000
    max_dag_edges: PositiveInt = 1_000_000
    max_batch_items: PositiveInt = 1_000
    max_registration_nodes: PositiveInt = 10_000
    max_reservation_members: PositiveInt = 10_000
    max_node_gpus: PositiveInt = 64
    max_pool_resources: PositiveInt = 256
    max_bank_spare: PositiveInt = 10_000
    max_horizon_days: PositiveInt = 1_827
    max_nesting_depth: PositiveInt = 64
    max_sizing_slots: PositiveInt = 10_000


class Settings(Limits):
    database_url: str = "sqlite:///berth.db"
    admin_token: SecretStr | None = None
    max_backlog: PositiveInt = 4_096
    max_parallel_plans: PositiveInt = 4
    max_pending_dags: PositiveInt = 128
    lock_timeout_seconds: PositiveFloat = 5.0
    retention_days: float = Field(30.0, ge=1)
    kubeconfig: Path | None = None
    kubernetes_in_cluster: bool = False
    kubernetes_node_pool: str | None = None
    kubernetes_node_selector: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["text", "json"] = "text"

    @property
    def authenticates(self) -> bool:
        return self.admin_token is not None
