"""The card format."""

import re
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.specifiers import SpecifierSet
from pydantic import BaseModel, Field, StringConstraints, ValidationError, field_validator, model_validator

from tilewright.contracts.documents import MIB, parse_yaml, read_text
from tilewright.contracts.errors import UsageError, check_format, explained, keys_of, unknown
from tilewright.contracts.targets import TARGETS, load_target
from tilewright.knowledge.examples import Example, read_examples
from tilewright.knowledge.matching import mentions, quotes
from tilewright.verifier.findings import CODES
from tilewright.verifier.versions import NOT_INSTALLED

FORMAT = 1
MAX_CHARACTERS = 4000
CARDS = Path(__file__).parent / "cards"
BACKENDS = tuple(dict.fromkeys(target.backend for target in TARGETS.values()))

Kind = Literal["api", "pattern", "pitfall", "error", "hardware", "case-study", "note"]
Confidence = Literal["executed", "sourced", "inferred"]
Phrase = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"\w")]

FRONT_MATTER = re.compile(r"\A---[ \t]*\n(.*?\n)---[ \t]*(?:\n|\Z)", re.DOTALL)


class Source(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A page that was read. `commit` (a hash or a tag), `issue` (a thread's number) or `read` says in which state."""

    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
    commit: str | None = None
    issue: int | None = None
    read: date | None = None

    @model_validator(mode="after")
    def _pinned(self) -> Self:
        if self.commit is None and self.issue is None and self.read is None:
            raise ValueError("give the `commit` or the `issue` that was read, or the date as `read`")
        return self


class FrontMatter(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    format: Literal[1]
    title: Phrase
    kind: Kind
    backends: tuple[str, ...] = Field(min_length=1)
    tilelang: Phrase
    """The versions that it holds for, such as `==0.1.16` or `>=0.1.15,<0.2`."""
    confidence: Confidence
    sources: tuple[Source, ...] = ()
    findings: tuple[str, ...] = ()
    """The verifier's codes that it explains, the main one first."""
    errors: tuple[Phrase, ...] = ()
    """Error texts to match exactly, besides those that its examples raise."""
    apis: tuple[Phrase, ...] = ()
    asked: tuple[Phrase, ...] = ()
    """Ways of asking what it answers, in the words of someone who does not know the cause."""
    # A name and never a path, since a contract file is trusted code and a card is not.
    contract: Annotated[str, StringConstraints(pattern=r"^\w+$")] | None = None
    """Set when its examples are whole kernels for this contract. They are then verified, and it can be withheld."""
    porting: bool = False
    """It says how its backends differ from CUDA, so an author who ports a kernel to or from one of them gets it."""

    @field_validator("tilelang")
    @classmethod
    def _is_a_specifier(cls, versions: str) -> str:
        SpecifierSet(versions)
        return versions

    @field_validator("findings")
    @classmethod
    def _known_codes(cls, codes: tuple[str, ...]) -> tuple[str, ...]:
        for code in codes:
            if code not in CODES:
                raise unknown("finding code", code, CODES)
        return codes


# By the model that met a key which it does not have.
_KEYS = {
    "FrontMatter": f"The front matter's keys are {keys_of(FrontMatter)}. A source's are {keys_of(Source)}.",
    "Example": "A code block's options are target, error, finding and emits.",
}


class Card(FrontMatter, frozen=True):
    id: str
    text: str
    """The whole card, front matter included."""
    body: Phrase
    examples: tuple[Example, ...]

    @model_validator(mode="after")
    def _claims_are_backed(self) -> Self:
        if not self.sources and self.kind != "note":
            raise ValueError("sources: give at least one, or make it `kind: note`")
        if self.confidence == "executed" and not self.examples:
            raise ValueError("`confidence: executed` needs a `python` example")
        if self.examples and all(example.wrong for example in self.examples):
            raise ValueError("a wrong example needs its fix, as a `python` block that passes")
        if self.contract is None and any(example.finding for example in self.examples):
            raise ValueError("an example that expects a finding needs `contract` in the front matter")
        if self.contract is not None and any(example.emits for example in self.examples):
            raise ValueError("`emits` is for examples that are only lowered, so it cannot go with `contract`")
        return self

    def __hash__(self) -> int:
        return hash((self.id, self.text))

    def check_targets(self) -> None:
        """Not part of reading it, since a stored card may be about a plug-in that this environment lacks."""
        try:
            for backend in self.backends:
                if backend not in BACKENDS:
                    raise unknown("backend", backend, BACKENDS)
            for example in self.examples:
                load_target(example.target)
        except UsageError as error:
            raise UsageError(f"Card {self.id}: {error} If a plug-in brings it, install that.") from None

    def holds_for(self, version: str) -> bool:
        release = version.partition("+")[0]
        return version != NOT_INSTALLED and SpecifierSet(self.tilelang).contains(release, prereleases=True)

    @property
    def error_texts(self) -> tuple[str, ...]:
        return (*self.errors, *(example.error for example in self.examples if example.error))

    def quoted_in(self, message: str) -> int:
        """The length of the longest of its error texts that the message holds, or 0."""
        return max((len(error) for error in self.error_texts if quotes(message, error)), default=0)

    def named_in(self, message: str) -> int:
        """How many of its API names the message holds."""
        return sum(mentions(message, name) for name in self.apis)


def normalised(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").strip()


@lru_cache(maxsize=2048)
def parse_card(id: str, text: str) -> Card:
    text = normalised(text)
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"Card {id} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
    if not (header := FRONT_MATTER.match(text)):
        raise UsageError(f"Card {id} must start with YAML front matter between two `---` lines.")
    body = text[header.end() :]
    try:
        # The leading newline makes YAML's line numbers the file's.
        fields = parse_yaml("\n" + header[1])
        check_format(f"Card {id}", isinstance(fields, dict) and fields.get("format"), FORMAT)
        front = FrontMatter.model_validate(fields)
        examples = tuple(read_examples(body, first_line=header[0].count("\n") + 1))
        return Card(**dict(front), id=id, text=text, body=body, examples=examples)
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"Card {id} is malformed: {explained(error)}. {_advice(error)}") from None


def _advice(error: ValueError) -> str:
    if isinstance(error, ValidationError) and any(each["type"] == "extra_forbidden" for each in error.errors()):
        return _KEYS[error.title]
    return "`tilewright knowledge show alloc-var` prints a card to start from."


def read_card(path: Path) -> Card:
    """A card's id is its file's name without `.md`."""
    card = parse_card(path.stem, read_text(path, "card", "A card is a Markdown file.", MIB))
    card.check_targets()
    return card


def load_cards(folder: Path = CARDS) -> list[Card]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder of cards at {folder}.")
    return [read_card(path) for path in sorted(folder.glob("[!.]*.md"))]
