"""Whether a run goes on, and with which attempts."""

from tilewright.agent.history import History
from tilewright.agent.record import Attempt

NOTHING_TO_GAIN = "The author sees nothing more to gain."


def reason_to_stop(history: History) -> str | None:
    run, options, best = history.run, history.job.options, history.best
    if best is not None:
        if _room(history) > 0 and not all(each.objection == NOTHING_TO_GAIN for each in _lane_ends(history)):
            return None
        tries = [each for each in run.attempts if each.purpose == "optimise" and not each.open]
        why = NOTHING_TO_GAIN if _room(history) > 0 else f"The attempts to optimise ({len(tries)}) are spent."
        return f"{why} The best is kept: {history.outcome(best)}" if tries else history.outcome(best)
    if not history.judged:
        return None
    hopeless = [number for number, each in history.judged.items() if not each.repairable]
    # A file that was written for another backend shows nothing about what this one can do.
    if hopeless := [number for number in hopeless if number or not history.job.ports]:
        return f"Another kernel would not help. {history.outcome(hopeless[0])}"
    if run.made >= options.attempts:
        return f"The budget of attempts ({options.attempts}) is spent. {history.outcome(max(history.judged))}"
    return None


def open_attempts(history: History) -> list[int]:
    """The numbers of the next round's attempts: those that a resumed run left open, or else new ones."""
    run, room = history.run, _room(history)
    if not any(attempt.open for attempt in run.attempts):
        run.attempts += [_next_in(lane, history) for lane in range(min(history.job.options.candidates, room))]
    return [number for number, attempt in enumerate(run.attempts, 1) if attempt.open][:room]


def _room(history: History) -> int:
    run, options, best = history.run, history.job.options, history.best
    room = options.attempts - run.made
    if best is None:
        return room
    if options.optimise is None:
        # Unless the user asks for it, nobody is paid for a gain that cannot be measured.
        return room if history.judged[best].times or history.judged[best].was_timed_elsewhere else 0
    return min(room, options.optimise - sum(each.purpose == "optimise" and not each.open for each in run.attempts))


def _lane_ends(history: History) -> list[Attempt]:
    ends = {attempt.lane: attempt for attempt in history.run.attempts}
    return list(ends.values()) or [Attempt()]


def _next_in(lane: int, history: History) -> Attempt:
    run, best = history.run, history.best
    # A reply with no code leaves the kernel before it still to be repaired.
    own = [number for number, each in history.judged.items() if number and each.source]
    last = max((number for number in own if run.attempt(number).lane == lane), default=None)
    if best is not None:
        # A faster kernel that is wrong gets one repair. After that the lane starts again from the best.
        mend = last and run.attempt(last).follows == best and history.judged[last].repairable and last > best
        return Attempt(purpose="optimise", follows=last if mend else best, lane=lane, request="")
    if last is None and run.start:
        return Attempt(purpose="port" if history.job.ports else "repair", follows=0, lane=lane, request="")
    return Attempt(purpose="repair" if last else "write", follows=last, lane=lane, request="")
