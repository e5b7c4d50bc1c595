"""Which schedules are worth compiling and timing, going by their estimates."""

import math
from collections.abc import Sequence

LEAST_KEPT, SHARE_KEPT = 8, 1 / 3
# The model cannot tell schedules apart by less than this.
_TIE = 1.1


def shortlist(estimates: Sequence[float | None], least: int = LEAST_KEPT) -> list[int]:
    """Places in `estimates`, the most promising first. An unknown time is kept, and an infinite one is not."""
    ranked = sorted((time, place) for place, time in enumerate(estimates) if time is not None and time < math.inf)
    kept = ranked[: max(least, math.ceil(SHARE_KEPT * len(ranked)))]
    unknown = [place for place, time in enumerate(estimates) if time is None]
    return [place for time, place in ranked if time <= max(kept[-1][0], ranked[0][0] * _TIE)] + unknown
