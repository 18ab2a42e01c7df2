"""The server's settings, each read from the environment as PGENGINE_<NAME>."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class StartupError(Exception):
    """The server cannot start. The message tells the operator why, and needs no traceback."""


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_PASSWORD = re.compile(r"(?:://[^:/]*:(?=.*@)|password=)(.*(?=@)|[^&\n]*)")
Seconds = Annotated[float, Field(gt=0, le=10**6)]
Days = Annotated[float, Field(gt=0, le=36500)]
DEEPEST_JSON = 200  # that the parser takes


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="PGENGINE_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    data_dir: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = Path("pgengine-data")
    """Holds the embedded database and broker."""
    database_url: SecretStr | None = None
    """A PostgreSQL or SQLite URL; SQLite in `data_dir` if unset."""
    broker_url: SecretStr | None = None
    """A Redis or RabbitMQ URL; a file in `data_dir` if unset."""
    broker_prefix: Annotated[str, Field(pattern=r"^[\w-]{1,100}$")] = "pgengine"
    """Starts the name of every queue and key, so that deployments can share a broker."""
    broker_visibility_seconds: PositiveInt = 3600
    """When Redis hands out an unacknowledged message again."""

    api_key: SecretStr | None = None
    """An admin key. Any address but loopback needs it, or a stored key."""
    allowed_hosts: Names = ()
    """Host names that the API answers to, besides loopback."""
    cors_origins: Names = ()
    """Origins, such as https://dash.example.com, whose pages may call the API."""
    outgoing_hosts: Names = ()
    """Hosts, each with a port or without, that webhooks and scorers may be on."""
    text_models: Names = ()
    """Names on the Hugging Face Hub, and folders, of the models that text jobs may use."""
    env_modules: Names = ()
    """Modules that register the operator's own environments."""
    probe_seconds: Seconds = 20
    """How long one such module may take to import, or one environment to build, when the API reads its spaces."""

    inference: Literal["auto", "worker"] = "auto"
    """Where queries are answered: small policies in the API and large ones on workers, or all on workers."""
    inference_timeout_seconds: Seconds = 30
    """How long a query may wait for an inference worker's reply."""
    max_api_policy_bytes: ByteSize = ByteSize(8 * 2**20)
    """The largest policy that counts as small."""
    policy_cache_bytes: ByteSize = ByteSize(256 * 2**20)
    """Memory for loaded policies, in each API process and inference worker."""
    max_job_memory_bytes: ByteSize = ByteSize(8 * 2**30)
    """The most memory that a job may need."""
    max_body_bytes: ByteSize = ByteSize(16 * 2**20)
    """The largest request body, other than a dataset or a policy file."""
    max_body_memory_bytes: ByteSize = ByteSize(2 * 2**30)
    """The estimated memory of all the large bodies that one API process works on at once."""
    max_json_depth: Annotated[int, Field(ge=8, le=DEEPEST_JSON)] = DEEPEST_JSON
    """How deep the lists and objects of a body may be nested."""
    max_header_bytes: Annotated[ByteSize, Field(ge=2**12)] = ByteSize(2**16)
    """The most that a request's URL and headers may take."""
    max_dataset_bytes: ByteSize = ByteSize(256 * 2**20)
    """The largest dataset, both as an uploaded file and as stored, at 8 bytes a number."""
    max_policy_bytes: ByteSize = ByteSize(256 * 2**20)
    """The largest policy file that may be uploaded, or exported as ONNX."""
    max_batch_rows: Annotated[int, Field(ge=1, le=10**6)] = 100_000
    """The most observations in one query."""
    max_queued_jobs: PositiveInt = 10_000
    """With this many waiting, no job or experiment is accepted."""
    max_running_experiments: PositiveInt = 100
    """With this many under way, no experiment is accepted."""
    max_open_streams: PositiveInt = 5000
    """Event streams, WebSockets and waiting requests, in each API process."""
    max_requests_per_second: Annotated[float, Field(ge=1e-3, le=1e9)] = 100_000
    """For each key that has no rate of its own, in each API process."""
    max_checkpoints_bytes: ByteSize = ByteSize(2**30)
    """Past this, a job's oldest checkpoints are pruned; never its best, its newest or a deployed one."""

    keep_jobs_days: Days | None = None
    """Jobs and experiments that ended longer ago are deleted, unless a policy of theirs is deployed."""
    keep_datasets_days: Days | None = None
    """Older datasets are deleted, once no job that learns from them is left."""
    keep_decisions_days: Days | None = None
    """Decisions that were settled longer ago are deleted, with their rewards and the deployment's older history."""

    lease_seconds: Seconds = 30
    """How long a silent worker keeps its job."""
    checkpoint_seconds: Seconds = 5
    """The time between saves of a trainer's state; at least a second for each 2 MiB of it."""
    turn_seconds: Seconds = 10
    """How long a job runs before it gives way, at its next checkpoint, to one that waits."""
    task_seconds: Seconds = 540
    """When a Celery task checkpoints and hands its job to a new one; keep it well under the broker's timeouts."""
    hang_seconds: Seconds = 300
    """How long a trainer may go without an environment or optimiser step before it is killed."""
    max_attempts: PositiveInt = 5
    """How many crashes with no checkpoint in between fail a job."""

    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    """At debug, every request has a line."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """By default text in a terminal, and JSON lines elsewhere."""

    @property
    def admin_key(self) -> str:
        return _as_text(self.api_key).strip()

    def secrets(self) -> set[str]:
        """The key, and the passwords in the URLs, both as written and as meant."""
        passwords = _PASSWORD.findall(f"{_as_text(self.database_url)}\n{_as_text(self.broker_url)}")
        return {self.admin_key, *passwords, *map(unquote, passwords)} - {""}

    def as_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        return {f"PGENGINE_{name.upper()}": _as_text(value) for name, value in self}


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value)
