"""Settings, from flags, then `FOLDIN_*` variables, then `foldin.toml` in the working folder."""

import math
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from foldin.errors import InvalidInput
from foldin.schemas.model_settings import ModelSettings
from foldin.schemas.records import Weight, causes
from foldin.schemas.weights import Weights

SETTINGS_FILE = "foldin.toml"
MOST_THREADS = 256


def usable_cores() -> int:
    """The cores that this process may use, counting the CPU quota of a container or a systemd unit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_THREADS, *cpu_quotas())


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """In whole cores, for this process's cgroup and each one above it.

    A container often sees its own cgroup as the topmost, whatever path /proc gives.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # v1 or v2
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                folder = root / "sys/fs/cgroup" / controllers / group
                with suppress(OSError, ValueError):  # v2 writes no quota as "max", and v1 as -1
                    quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                    if quota > 0:
                        yield math.ceil(quota / period)


class Settings(BaseSettings, ModelSettings):
    model_config = SettingsConfigDict(
        env_prefix="FOLDIN_", env_ignore_empty=True, toml_file=SETTINGS_FILE, extra="forbid"
    )

    database_url: str | None = Field(None, repr=False)
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        default_factory=lambda: platformdirs.user_data_path("foldin") / "data"
    )
    threads: int = Field(default_factory=usable_cores, ge=1, le=MOST_THREADS)

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)
    workers: int = Field(1, ge=1, le=256)
    api_key: SecretStr | None = None
    read_key: SecretStr | None = None
    token_secret: SecretStr | None = Field(None, min_length=32)  # RFC 7518 asks for 256 bits under HS256
    public_key: SecretStr | None = None
    signed_events: bool = False
    cors_origins: list[str] = []
    console_command: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    type_weights: dict[str, Weight] = {}
    rating_threshold: float = Field(4.0, allow_inf_nan=False)
    retention_days: float | None = Field(None, gt=0, le=36_500)
    served_retention_days: float = Field(90, gt=0, le=36_500)
    traits: list[str] = []

    index: Literal["forest", "annoy"] = "forest"
    index_from: int = Field(20_000, ge=1)  # smaller catalogues are scanned exactly

    @field_validator("public_key")
    @classmethod
    def _public_key_is_no_secret(cls, key: SecretStr | None, given: ValidationInfo) -> SecretStr | None:
        for name in ("api_key", "read_key", "token_secret"):
            if key and key == given.data.get(name):
                raise ValueError(f"it is printed in pages, so it must differ from {name}")
        return key

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *_: Any, **sources: Any
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        environment = sources["env_settings"]
        # Beside a Service named foldin, Kubernetes sets FOLDIN_PORT to that Service's address.
        if "://" in environment.env_vars.get("foldin_port", ""):
            del environment.env_vars["foldin_port"]
        return sources["init_settings"], environment, TomlConfigSettingsSource(settings_cls)

    @property
    def model(self) -> ModelSettings:
        return ModelSettings(**{name: getattr(self, name) for name in ModelSettings.model_fields})

    @property
    def weights(self) -> Weights:
        return Weights(self.type_weights, self.rating_threshold)

    @property
    def snapshot_dir(self) -> Path:
        return self.data_dir / "snapshots"


def load_settings(**flags: Any) -> Settings:
    """A flag that is None was not given."""
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        name, cause = causes(error)[0]
        raise InvalidInput(f"setting {name}: {cause}", name) from None
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{SETTINGS_FILE} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise InvalidInput(f"{error}; write a list or table as JSON") from None
