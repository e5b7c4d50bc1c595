"""How long the device's process may take, and what its end says about the binary that it was running."""

import re
from collections.abc import Sequence

from tilewright.verifier.compiler_text import shortened
from tilewright.verifier.device.messages import Failure, Outcome, Reply, Task
from tilewright.verifier.sandbox.model import Result

# These leave room to compile peers and to wait for other processes. Each call of a binary has a short limit of its own.
_START_SECONDS, _SECONDS_EACH, _SECONDS_EACH_TIMED = 120.0, 2.0, 300.0
_MARK = re.compile(r"tilewright-running (\d+) (\d+)")


def seconds_for(tasks: Sequence[Task]) -> float:
    return _START_SECONDS + sum(_SECONDS_EACH_TIMED if task.timed else _SECONDS_EACH for task in tasks)


def reply_from(result: Result, seconds: float) -> Reply:
    if result.end == "returned":
        return Reply.model_validate(result.value)
    marks = _MARK.findall(result.log)
    if not marks or result.end == "raised":
        return Reply(unavailable=f"the device's process failed: {shortened(result.error or result.end, 400)}")
    number, place = map(int, marks[-1])
    if "SIGALRM" in result.error:
        failure = Failure(code="timeout", message="One call of the kernel did not end within its time limit.")
    elif result.end == "crashed":
        failure = Failure(
            code="device-error", message=f"The process that ran the kernel died: {shortened(result.error, 300)}"
        )
    else:
        failure = Failure(code="timeout", message=f"The device had not finished after {seconds:.0f} s.")
    return Reply(outcomes=[*(Outcome() for _ in range(number)), Outcome(failures={place: failure}, fatal=place)])
