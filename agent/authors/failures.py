"""What a provider's error means, and what helps against it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

Remedy = Literal["wait", "smaller reply", "shorter request", "no tools", "none"]


@dataclass(frozen=True)
class Failure:
    # Searched in the error's HTTP status, its classes' names and its text, which stand on three lines.
    pattern: str
    remedy: Remedy
    advice: str
    retries: int = 0


_TOO_LONG = (
    r"^413\n|ContextOverflow|context[ _](length|size|window|limit)|(prompt|input|request) (is )?too (long|large)"
    r"|too many input tokens|maximum (model length|number of tokens)"
)
# The first that matches, and whose remedy can be applied, speaks.
FAILURES = (
    Failure(r"^401\n|Authentication\w*Error|API key not valid", "none", "refused the key. Check {key}."),
    Failure(r"^402\n|insufficient_quota|credit balance", "none", "has no credit left for this key. Check the billing."),
    Failure(r"^403\n|PermissionDenied", "none", "does not let this key use the model. Check {key} and its name."),
    Failure(
        r"^4(00|22)\n.*\n.*(max_(completion_|output_|new_)?tokens|in the completion)",
        "smaller reply",
        "refuses the reply's limit.",
    ),
    Failure(_TOO_LONG, "shorter request", "finds the request too long. Use a model with a longer context."),
    Failure(
        r"NotImplementedError|^(400|404|422|500|501)\n.*\n.*\b(tools?|tool_choice|function.?call\w*)\b",
        "no tools",
        "has no tool calling.",
    ),
    Failure(r"^404\n", "none", "does not know this model or address. Check the name; a base URL usually ends in /v1."),
    Failure(r"^429\n|RateLimit", "wait", "limits the rate. Check the quota, or try later.", retries=6),
    Failure(r"^(408|504)\n|Timeout\w*(Error|Exception)", "wait", "gave no answer in {timeout:g} s. Try later.", 2),
    Failure(r"Connect\w*Error", "wait", "cannot be reached. Check the address, and that the server is running.", 2),
    Failure(r"^(409|5\d\d)\n|Overloaded|IncompleteStream", "wait", "failed. Try later.", retries=4),
    Failure(r"", "none", "failed."),
)


def failures_of(error: Exception) -> list[Failure]:
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", "")
    facts = f"{status}\n{' '.join(kind.__name__ for kind in type(error).__mro__)}\n{' '.join(str(error).split())}"
    return [failure for failure in FAILURES if re.search(failure.pattern, facts, re.IGNORECASE)]


def asked_to_wait(error: Exception) -> float | None:
    """The seconds that the response's headers ask for."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(0.0, float(milliseconds) / 1000)
        if re.fullmatch(r"[\d.]+", after := headers.get("retry-after", "")):
            return float(after)
        return max(0.0, (parsedate_to_datetime(after) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None
