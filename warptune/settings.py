"""The WARPTUNE_* environment variables, but for WARPTUNE_LOCKS, which the tuner reads by itself."""

import functools
import os
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from warptune.kernels.core.errors import InputError, quoted
from warptune.kernels.core.folders import default_database


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="WARPTUNE_", env_ignore_empty=True, str_strip_whitespace=True
    )

    db: str = Field(default_factory=lambda: str(default_database()), repr=False)
    url: str | None = Field(default=None, repr=False)
    configs: Path | None = None
    patch: Path | None = None
    token: str | None = Field(default=None, repr=False)
    on_miss: Literal["queue", "borrow", "tune", "error"] = "borrow"
    lease: float = Field(default=20, ge=2, le=3600)


_VARIABLES = (*(f"WARPTUNE_{name.upper()}" for name in Settings.model_fields), "HOME", "XDG_DATA_HOME")


def settings() -> Settings:
    return _read(tuple(map(os.environ.get, _VARIABLES)))


@functools.lru_cache(maxsize=1)
def _read(_values: tuple[str | None, ...]) -> Settings:
    """It takes half a millisecond."""
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = f"WARPTUNE_{str(first['loc'][0]).upper()}"
        raise InputError(f"{name}={quoted(first['input'])} is not valid: {first['msg']}.") from None
