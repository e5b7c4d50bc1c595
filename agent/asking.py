"""Sends the open attempts' requests, side by side and within the budgets, and stores each reply as it arrives."""

import queue
import threading
from dataclasses import replace

from tilewright.agent.authors.author import Author, AuthorStopped, Request, TooLong
from tilewright.agent.budget import estimated_tokens
from tilewright.agent.history import History
from tilewright.agent.record import Turn
from tilewright.agent.reply import Reply
from tilewright.agent.request import Requests
from tilewright.agent.tools import Tools

# With less than this for the reply, a request is not worth its price.
FEWEST_REPLY_TOKENS = 512
_POLL_SECONDS = 0.2

Arrival = tuple[Request, Reply | BaseException]


class Asking:
    def __init__(self, history: History, author: Author, requests: Requests, tools: Tools) -> None:
        self._history, self._author, self._requests, self._tools = history, author, requests, tools
        self._job, self._run = history.job, history.run

    def ask(self, numbers: list[int]) -> str | None:
        """One exchange for each of these attempts. Returns why there can be no more, if that is so."""
        self._job.clock.check()
        if not (requests := self._affordable(numbers)):
            used = f"{self._run.tokens} are used, and the rest is too little for a request"
            return f"The budget of tokens ({self._job.options.tokens:,}) is spent: {used}."
        arrivals: queue.Queue[Arrival] = queue.Queue()
        for request in map(self._numbered, requests):
            self._job.progress(f"Attempt {request.attempt}: asking the author ({self._author.label})")
            # A daemon, so that neither the budget of time nor Ctrl-C has to wait for a server.
            threading.Thread(target=self._send, args=(request, arrivals), daemon=True).start()
        failures, crowded = [], False
        for _ in requests:
            request, reply = self._next(arrivals)
            if isinstance(reply, Reply):
                self._keep(request, reply)
                crowded |= _filled_the_context(reply)
            else:
                failures.append(reply)
        for failure in failures:
            if not isinstance(failure, AuthorStopped):
                raise failure
            if not isinstance(failure, TooLong):
                self._history.author_failed = True
                return str(failure)
        if (failures or crowded) and not self._shorten(numbers) and failures:
            return f"Even the shortest request does not fit. {failures[0]}"
        return None

    def _request(self, number: int) -> Request:
        attempt, briefing = self._run.attempt(number), self._requests.briefing.rstrip()
        attempt.request = attempt.request or self._requests.text(number)
        looks_up = self._requests.length.look_ups
        turns_left = max(0, self._job.options.lookups - len(attempt.turns)) * looks_up
        return Request(
            text=attempt.request,
            attempt=number,
            stable=len(briefing) * attempt.request.startswith(briefing),
            turns=attempt.turns * looks_up,
            tools=self._tools.schemas * bool(turns_left),
            turns_left=turns_left,
            seconds=self._job.clock.left,
        )

    def _affordable(self, numbers: list[int]) -> list[Request]:
        """As many requests as the tokens allow, and shorter ones if they allow none."""
        requests = [self._request(number) for number in numbers]
        if (budget := self._job.options.tokens) is None:
            return requests
        while requests:
            left = budget - self._run.tokens.total - sum(estimated_tokens(each.as_text()) for each in requests)
            if (share := left // len(requests)) >= FEWEST_REPLY_TOKENS:
                return [replace(each, tokens=share) for each in requests]
            requests.pop()
        return self._affordable(numbers) if self._shorten(numbers) else []

    def _shorten(self, numbers: list[int]) -> bool:
        if shortened := self._requests.shorten():
            self._job.progress("Writing shorter requests from here on")
            for attempt in map(self._run.attempt, numbers):
                attempt.request = "" if attempt.open else attempt.request
        return shortened

    def _numbered(self, request: Request) -> Request:
        """The number is stored before the request goes out, so that a resumed run looks for the same reply."""
        attempt = self._run.attempt(request.attempt)
        if attempt.exchange is None:
            attempt.exchange = self._run.exchanges = self._run.exchanges + 1
        self._history.save()
        return replace(request, number=attempt.exchange)

    def _send(self, request: Request, arrivals: queue.Queue[Arrival]) -> None:
        try:
            arrivals.put((request, self._author.answer(request)))
        except BaseException as error:
            arrivals.put((request, error))

    def _next(self, arrivals: queue.Queue[Arrival]) -> Arrival:
        while True:
            try:
                return arrivals.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._job.clock.check()

    def _keep(self, request: Request, reply: Reply) -> None:
        if reply.input_tokens is None or reply.output_tokens is None:
            written = reply.text + "".join(call.model_dump_json() for call in reply.tool_calls)
            counts = {"input_tokens": estimated_tokens(request.as_text()), "output_tokens": estimated_tokens(written)}
            reply = reply.model_copy(update=counts | {"estimated": True})
        attempt = self._run.attempt(request.attempt)
        if request.tools and reply.calls():
            attempt.turns.append(Turn(reply=reply))
        else:
            attempt.reply = reply
        attempt.exchange = None
        self._history.save()


def _filled_the_context(reply: Reply) -> bool:
    """A reply that is cut off below its limit, after a longer request, ran out of context."""
    written, read = reply.output_tokens or 0, reply.input_tokens or 0
    return reply.cut_off and written < min(filter(None, (read, reply.limit)), default=0)
