"""The replies. `make openapi` writes this from the OpenAPI document, which describes them."""

from datetime import datetime
from typing import Any

from berth.replies import Figures, Reply


class AvailabilityStep(Reply):
    start: datetime
    end: datetime | None
    free: Figures


class Closest(Reply):
    node: str
    short: dict[str, int | float]


class Conflict(Reply):
    of: str
    id: str | None
    name: str | None
    node: str
    start: datetime
    end: datetime | None


class FieldError(Reply):
    loc: str
    message: str


class Reason(Reply):
    reason: str
    nodes: int


class SignOn(Reply):
    issuer: str
    audience: str
    client_id: str
    client_secret: str | None
    scope: str
    claims: list[str]
    resource: str | None
    authorization_endpoint: str | None
    device_authorization_endpoint: str | None
    token_endpoint: str | None
    revocation_endpoint: str | None


class Problem(Reply):
    type: str
    title: str
    status: int
    code: str
    detail: str
    errors: list[FieldError]
    sign_on: SignOn | None
    reasons: list[Reason]
    closest: Closest | None
    earliest_start: datetime | None
    conflicts: list[Conflict]
    latest_end: datetime | None
    start: datetime | None
    earliest_end: datetime | None
    group: str | None
    alternative: int | None
    task: str | None
    step: str | None
    short: dict[str, int] | None
    resource: str | None
    tenant: str | None
    user: str | None
    above_limit: bool | None
    node: str | None
    state: str | None


class AffectedBooking(Reply):
    of: str
    id: str | None
    name: str | None
    tenant: str | None
    user: str | None
    state: str


class Toleration(Reply):
    key: str
    value: str | None


class Group(Reply):
    name: str
    count: int
    min_count: int | None
    resources: Figures
    selector: dict[str, list[str]]
    tolerations: list[Toleration]
    nodes: list[str] | None
    every_node: bool
    exclusive: bool
    same: str | None
    apart: str | None
    near: list[str]
    gpus_same: str | None
    gpu_model: list[str] | None
    min_gpu_memory: int | None


class Alternative(Reply):
    groups: list[Group]
    duration: float | None


class Placement(Reply):
    group: str
    member: int
    node: str
    granted: Figures
    quanta: dict[str, int]
    gpu_indexes: list[int]
    gpu_uuids: list[str]
    lost: bool


class Turn(Reply):
    tenant_share: float
    user_share: float
    behind_priority: int
    behind_share: int
    behind_own: int


class Reservation(Reply):
    lease_token: str | None
    revision: int | None
    now: datetime | None
    preview: str | None
    id: str
    name: str | None
    state: str
    pool: str
    tenant: str
    user: str | None
    degraded: bool
    start: datetime | None
    end: datetime | None
    placements: list[Placement]
    groups: list[Group]
    min_count: int | None
    min_duration: float | None
    alternatives: list[Alternative]
    alternative: int | None
    labels: dict[str, str]
    requested_start: datetime
    duration: float | None
    when_full: str
    deadline: datetime | None
    queue_timeout: float | None
    ttl: float | None
    priority: int
    preemptible: bool
    grace: float
    preempt_at: datetime | None
    evicts: list[Conflict]
    on_node_loss: str
    expires_at: datetime | None
    position: int | None
    waiting_for: list[Reason] | None
    turn: Turn | None
    estimated_start: datetime | None
    created_at: datetime
    finished_at: datetime | None
    reason: str | None
    exit_code: int | None
    bank: str | None
    open_to: list[str] | None
    within: str | None
    series: str | None
    leaves: list[str]
    inside: list[AffectedBooking]


class BatchResult(Reply):
    status: int
    reservation: Reservation | None
    problem: Problem | None


class Bridge(Reply):
    scheduler: str
    pool: str | None
    state: str
    trouble: str | None
    heard_at: datetime | None


class Configuration(Reply):
    pools: dict[str, dict[str, Any]]
    tenants: dict[str, dict[str, Any]]
    banks: dict[str, dict[str, Any]]
    nodes: dict[str, dict[str, Any]]


class ConfigurationChange(Reply):
    section: str
    name: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None


class ConfigurationChanges(Reply):
    preview: str | None
    changes: list[ConfigurationChange]
    moved: list[str]
    degraded: list[str]
    warnings: list[str]


class Delay(Reply):
    task: str
    cause: str
    seconds: float


class DagSummary(Reply):
    lease_token: str | None
    revision: int | None
    now: datetime | None
    id: str
    name: str | None
    state: str
    pool: str
    within: str | None
    tenant: str
    user: str | None
    labels: dict[str, str]
    fingerprint: str
    start: datetime
    end: datetime
    makespan: float
    lower_bound: float
    peak: Figures
    counts: dict[str, int]
    deadline: datetime | None
    late: bool
    late_tasks: list[Delay]
    degraded: bool
    plan: str
    effort: str
    margin: float
    max_parallel: int | None
    on_failure: str
    idle_timeout: float
    priority: int
    when_full: str
    open: bool
    ttl: float | None
    learn: bool
    workflow: str | None
    created_at: datetime
    finished_at: datetime | None
    reason: str | None


class Task(Reply):
    id: str
    needs: list[str]
    state: str
    attempt: int
    start: datetime | None
    end: datetime | None
    planned_start: datetime | None
    planned_end: datetime | None
    lost_node: str | None
    placements: list[Placement]
    duration: float
    learned: bool
    guaranteed: bool
    timeout: float
    resources: Figures
    count: int
    same: str | None
    gpus_same: str | None
    gpu_model: list[str] | None
    min_gpu_memory: int | None
    apart: str | None
    near: list[str]
    tags: list[str]
    max_retries: int
    kind: str | None
    allow_failure: bool
    always_run: bool
    overdue: bool
    waiting_for: list[Reason] | None
    started_at: datetime | None
    finished_at: datetime | None
    reason: str | None


class Dag(DagSummary):
    preview: str | None
    critical_path: list[str]
    tasks: list[Task]
    warnings: list[str]
    evicts: list[Conflict]


class Event(Reply):
    cursor: str
    time: datetime
    type: str
    subject: str
    actor: str
    user: str | None
    tenant: str | None
    data: dict[str, Any]


class Instance(Reply):
    profile: str
    uuid: str | None


class Card(Reply):
    memory: int | None
    model: str | None
    uuid: str | None
    island: str | None
    numa: int | None
    usable: bool
    reason: str | None
    instances: list[Instance]
    slices: int


class Heartbeat(Reply):
    name: str
    state: str
    gpus: list[Card]
    gpus_booked: list[int]


class Identity(Reply):
    role: str
    tenant: str
    tenants: list[str]
    roles: dict[str, str]
    user: str | None
    own_only: bool
    pools: list[str] | None
    authenticated: bool
    now: datetime


class Token(Reply):
    preview: str | None
    id: str
    name: str | None
    tenant: str
    role: str
    user: str | None
    own_only: bool
    pools: list[str] | None
    created_at: datetime
    expires_at: datetime | None


class IssuedToken(Token):
    token: str


class Taint(Reply):
    key: str
    value: str | None


class Node(Reply):
    etag: str
    preview: str | None
    id: str
    name: str
    pool: str
    state: str
    address: str | None
    machine_id: str | None
    has_agent: bool
    heartbeat_timeout: float | None
    last_heartbeat: datetime | None
    capacity: Figures
    gpus: list[Card] | None
    labels: dict[str, str]
    taints: list[Taint]
    free: Figures
    share: Figures
    gpu_free: list[float]
    silent: bool
    overcommitted: bool


class NodeChanges(Reply):
    preview: str | None
    created: list[str]
    updated: list[str]
    unchanged: list[str]
    missing: list[str]
    drained: list[str]
    moved: list[str]
    degraded: list[str]
    warnings: list[str]


class NodeSummary(Reply):
    name: str
    state: str
    overcommitted: bool
    labels: dict[str, str]
    capacity: Figures
    held: Figures
    cards: list[float]
    unusable_cards: list[int]


class PatchedNode(Node):
    moved: list[str]
    changed_cards: list[str]
    degraded: list[str]


class QueuePolicy(Reply):
    order: str
    patience: float | None
    half_life: float
    weights: Figures


class Pool(Reply):
    etag: str
    name: str
    quantum: Figures
    strategy: str
    shared: Figures
    default_duration: float | None
    max_duration: float | None
    auto_preempt: bool
    max_grace: float
    queue: QueuePolicy
    nodes: int
    capacity: Figures
    free: Figures
    queued: int
    waiting: int


class ReportResult(Reply):
    status: int
    task: Task | None
    problem: Problem | None


class Occurrence(Reply):
    lease_token: str | None
    id: str
    start: datetime
    end: datetime | None
    state: str | None


class Skipped(Reply):
    start: datetime
    problem: Problem


class Series(Reply):
    except_: list[str]
    preview: str | None
    id: str
    name: str | None
    state: str
    pool: str
    tenant: str
    user: str | None
    labels: dict[str, str]
    open_to: list[str] | None
    first: str
    timezone: str
    rrule: str
    on_conflict: str
    start: datetime | None
    end: datetime | None
    created_at: datetime
    occurrences: list[Occurrence]
    skipped: list[Skipped]
    inside: list[AffectedBooking]


class Slice(Reply):
    lease_token: str | None
    preview: str | None
    bank: str
    holder: str
    node: str
    block: str
    index: int
    resources: Figures
    gpu_indexes: list[int]
    gpu_uuids: list[str]
    ttl: float | None
    expires_at: datetime | None
    created_at: datetime


class BankBlock(Reply):
    reservation: str | None
    node: str
    state: str
    granted: Figures
    slices: int
    used: int


class SliceBank(Reply):
    etag: str
    preview: str | None
    name: str
    pool: str
    tenant: str
    block: Figures
    slice: Figures
    spare: int
    selector: dict[str, list[str]]
    tolerations: list[Toleration]
    blocks: list[BankBlock]
    slices_total: int
    slices_used: int
    slices_free: int
    cannot_grow: Problem | None


class SliceRelease(Reply):
    preview: str | None
    bank: str
    holder: str
    released: bool


class TaskKind(Reply):
    tenant: str
    kind: str
    workflow: str | None
    runs: int
    duration: float | None
    median: float
    longest: float
    last_run_at: datetime


class EffectiveLimit(Reply):
    field: str
    pool: str
    resource: str
    limit: float
    period: str | None
    tenant: str


class Tenant(Reply):
    etag: str
    name: str
    parent: str | None
    weight: float
    max_priority: int | None
    may_borrow: bool
    quotas: dict[str, Figures]
    user_quotas: dict[str, Figures]
    budgets: dict[str, Figures]
    budget_period: str
    borrow_limits: dict[str, Figures]
    max_queued: int | None
    max_duration: float | None
    oidc_groups: dict[str, str]
    effective_limits: list[EffectiveLimit]
    in_use: dict[str, Figures]
    borrowed: dict[str, Figures]
    budget_left: dict[str, Figures]
    share: Figures
    user_shares: dict[str, Figures]
    warnings: list[str]


class Span(Reply):
    id: str
    task: str | None
    name: str | None
    tenant: str
    user: str | None
    kind: str
    state: str
    start: datetime
    end: datetime | None
    granted: Figures
    gpu_indexes: list[int]
    preemptible: bool
    share: float
    exclusive: bool
    degraded: bool


class TimelineRow(Reply):
    node: str
    state: str
    spans: list[Span]
    omitted: int
    peaks: list[float]


class UsageEntry(Reply):
    tenant: str
    pool: str
    user: str | None
    project: str | None
    model: str | None
    start: datetime | None
    end: datetime | None
    resource_seconds: Figures
    resource_hours: Figures
