"""The budget of work for one call on the simulator."""

# Arithmetic on tiles is not counted, so the clock stands behind the count.
SECONDS_PER_UNIT, LEAST_SECONDS = 10, 60


def over_budget(what: str, cost: float, budget: float) -> str:
    return (
        f"{what} needs {cost:.3g} units of work or more, and the budget is {budget:g}. "
        "Use smaller sizes, or raise the budget."
    )
