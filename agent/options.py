"""What the user can ask of `forge`."""

from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from tilewright.contracts.errors import UsageError, unknown
from tilewright.contracts.model import Workload
from tilewright.verifier.record import EFFORTS
from tilewright.verifier.verdict import LEVELS, Evidence

MOST_ATTEMPTS = 100
MOST_CANDIDATES = 16
# These may change when a run is resumed.
LIMITS = {"attempts", "tokens", "seconds", "reply_tokens", "optimise", "relay_timeout", "request_timeout"}

Seconds = Annotated[float, Field(gt=0, le=1e6)]


class Options(BaseModel, frozen=True, extra="forbid", validate_default=True):
    """docs/agent.md explains each."""

    model: str | None = None
    base_url: str | None = None
    out: Path = Path("forged")
    start: Path | None = None
    start_target: str | None = None

    attempts: int = Field(4, ge=1, le=MOST_ATTEMPTS)
    tokens: int | None = Field(None, ge=1)
    seconds: Seconds | None = None
    reply_tokens: int | None = Field(None, ge=1)
    relay_timeout: Seconds = 1800
    request_timeout: Seconds = 600

    candidates: int = Field(1, ge=1, le=MOST_CANDIDATES)
    optimise: int | None = Field(None, ge=0, le=MOST_ATTEMPTS)
    lookups: int = Field(3, ge=0, le=20)
    tool_calling: bool = True
    cards: bool = True
    library: bool = True
    withhold: bool = False

    allow_narrowing: dict[str, Any] | None = None
    workloads: tuple[Workload, ...] | None = None
    tune: bool = True
    gradients: bool = True
    effort: str = "default"
    require: Evidence | None = None

    @field_validator("out", "start")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().resolve()

    @field_validator("model")
    @classmethod
    def _with_an_absolute_path(cls, model: str | None) -> str | None:
        kind, _, name = (model or "").partition(":")
        return f"{kind}:{Path(name).expanduser().absolute()}" if name and kind in ("relay", "replay") else model

    @field_validator("base_url")
    @classmethod
    def _an_address(cls, url: str | None) -> str | None:
        try:
            readable = url is None or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname)
        except ValueError:
            readable = False
        if not readable:
            raise UsageError("Cannot read the base URL. Give one such as http://localhost:8000/v1.")
        return url

    @field_validator("effort", "require", mode="before")
    @classmethod
    def _a_known_word(cls, word: Any, field: Any) -> Any:
        what, known = ("effort", list(EFFORTS)) if field.field_name == "effort" else ("level of evidence", LEVELS[1:])
        if word is not None and word not in known:
            raise unknown(what, str(word), known)
        return word

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.start_target and not self.start:
            raise UsageError("--from-target says what the --from file was written for. Give that file too.")
        if self.model is None:
            if self.base_url:
                raise UsageError("A base URL needs the name of a model on that server. Give --model openai:NAME.")
            if (self.withhold or not self.library) and not self.start:
                raise UsageError("With the library's kernel withheld, someone has to write one. Give --model.")
            if self.optimise or self.candidates > 1:
                raise UsageError("Further kernels need someone to write them. Give --model.")
        return self


def read_options(**given: Any) -> Options:
    """None stands for the default."""
    try:
        return Options(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), UsageError):
            raise cause from None
        if first["type"] == "extra_forbidden":
            raise unknown("option of forge called", str(first["loc"][0]), Options.model_fields) from None
        raise UsageError(f"Cannot use {first['loc'][0]} = {first['input']!r}. {first['msg']}.") from None
