"""Every setting: its key (the field's name in upper case), its default and its reader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from jobmaster.conf import readers
from jobmaster.conf.readers import boolean, duration, integer, optional
from jobmaster.values.priority import Priority


def setting(default: Any, read: Callable[[Any], Any], *, secret: bool = False) -> Any:
    return field(default=None if default is None else read(default), metadata={"read": read}, repr=not secret)


def section(kind: type) -> Any:
    return field(default=kind(), metadata={"section": kind})


@dataclass(frozen=True)
class ClusterSettings:
    database: str | None = setting(None, optional(readers.text))
    mode: str = setting("active", readers.mode)
    migrate_to: str | None = setting(None, optional(readers.name))
    archive_to: str | None = setting(None, optional(readers.name))
    transient_threshold: timedelta = setting("10m", duration("0s", "24h"))
    default_timeout: timedelta = setting("1m", duration())
    default_max_retries: int = setting(3, integer(0))
    max_message_bytes: int = setting(131072, readers.message_bytes)
    time_zone: str | None = setting(None, optional(readers.zone))
    retention_ttl: timedelta | None = setting(None, optional(readers.retention))
    disabled_priorities: tuple[Priority, ...] = setting((), readers.disabled_priorities)


@dataclass(frozen=True)
class WorkerSettings:
    processes: int = setting(4, integer(1, 1000))
    max_processes: int | None = setting(None, optional(integer(1, 10_000)))
    coroutines: int = setting(500, integer(1, 100_000))
    coroutine_connections: int = setting(4, integer(1, 100))
    threads: int = setting(8, integer(1, 200))
    poll_interval: timedelta = setting("1s", duration("100ms"))
    claim_batch_size: int = setting(1000, integer(1, 10_000))
    claim_lease: timedelta = setting("60s", duration())
    heartbeat_interval: timedelta = setting("15s", duration())
    shutdown_timeout: timedelta = setting("30s", duration("0s"))
    max_jobs_per_process: int | None = setting(None, optional(integer(1, 10**12)))
    max_memory_mb: int | None = setting(None, optional(integer(1)))


@dataclass(frozen=True)
class CronSettings:
    enabled: bool = setting(True, boolean)
    processes: int = setting(4, integer(1, 1000))
    claim_batch_size: int = setting(20, integer(1, 10_000))
    misfire_grace: timedelta = setting("5s", duration())
    max_catch_up: int = setting(100, integer(0, 1000))
    default_timeout: timedelta = setting("1h", duration())


@dataclass(frozen=True)
class HubTokens:
    primary: str | None = setting(None, optional(readers.text), secret=True)
    secondary: str | None = setting(None, optional(readers.text), secret=True)


@dataclass(frozen=True)
class HubSettings:
    enabled: bool = setting(False, boolean)
    tokens: HubTokens = section(HubTokens)
    authorization_policy: Callable[..., Any] | None = setting(None, optional(readers.function))
    heartbeat_interval: timedelta = setting("15s", duration("100ms"))
    offline_after_missed_heartbeats: int = setting(3, integer(1))
    forget_after: timedelta = setting("1h", duration())
    operation_timeout: timedelta = setting("30s", duration())
    max_message_bytes: int = setting(4 * 1024 * 1024, integer(1024, 2**31 - 1))
    is_job_type_allowed: Callable[[str], bool] | None = setting(None, optional(readers.name_rule))
    read_only: bool = setting(False, boolean)


@dataclass(frozen=True)
class AgentSettings:
    hub_url: str | None = setting(None, optional(readers.text))
    name: str | None = setting(None, optional(readers.name))
    token: str | None = setting(None, optional(readers.text), secret=True)
    token_provider: Callable[[], str] | None = setting(None, optional(readers.function))
    client_cert: tuple[str, ...] | None = setting(None, optional(readers.list_of(readers.text)))
    ca_bundle: str | None = setting(None, optional(readers.text))
    is_job_type_allowed: Callable[[str], bool] | None = setting(None, optional(readers.name_rule))
    read_only: bool = setting(False, boolean)
    share_payloads: bool = setting(False, boolean)


@dataclass(frozen=True)
class Settings:
    default_cluster: str = setting("default", readers.name)
    imports: tuple[str, ...] = setting((), readers.list_of(readers.text))
    middleware: tuple[Callable[..., Any], ...] = setting((), readers.list_of(readers.function))
    monitoring_token: str | None = setting(None, optional(readers.text), secret=True)
    worker: WorkerSettings = section(WorkerSettings)
    cron: CronSettings = section(CronSettings)
    hub: HubSettings = section(HubSettings)
    agent: AgentSettings = section(AgentSettings)
    # Only the keys that were given, as fields of ClusterSettings: the cluster's row supplies the others.
    clusters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
