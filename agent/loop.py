"""The loop of writing, verifying, repairing, tuning and optimising, as a LangGraph graph.

Its state is the run's record, which is saved at every step. So a run is resumed by starting the graph again.
"""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from tilewright.agent.asking import Asking
from tilewright.agent.authors.author import Author
from tilewright.agent.candidate import Candidate
from tilewright.agent.history import History
from tilewright.agent.material import Material
from tilewright.agent.planning import NOTHING_TO_GAIN, open_attempts, reason_to_stop
from tilewright.agent.reply import NoCode, NoKernel
from tilewright.agent.request import Requests
from tilewright.agent.tools import Tools

# The budgets end a run long before this.
_MOST_STEPS = 100_000


class State(TypedDict, total=False):
    round: list[int]
    # Why the author gives no more. What it has given is still judged.
    silent: str
    stopped: str


class Loop:
    def __init__(self, history: History, author: Author) -> None:
        self._history, self._run, self._author = history, history.run, author
        self._material = Material(history.job)
        self._tools = Tools(history.job, self._material)
        self._asking: Asking | None = None

    def finish(self) -> str:
        """Returns why there are no more attempts."""
        graph = StateGraph(State)
        for step in (self.verify, self.tune, self.plan, self.look_up, self.ask):
            graph.add_node(step.__name__, step)
        graph.add_edge(START, "verify")
        graph.add_edge("verify", "tune")
        graph.add_edge("tune", "plan")
        graph.add_conditional_edges("plan", lambda state: END if "stopped" in state else "look_up")
        graph.add_edge("look_up", "ask")
        graph.add_conditional_edges("ask", lambda state: "look_up" if state["round"] else "verify")
        return graph.compile().invoke(State(round=[]), {"recursion_limit": _MOST_STEPS})["stopped"]

    def verify(self, state: State) -> None:
        for number, attempt in enumerate(self._run.attempts, 1):
            if attempt.reply is None or number in self._history.judged:
                continue
            try:
                code = attempt.reply.kernel()
                if objection := self._material.objection_to(code):
                    raise NoKernel(objection)
            except NoKernel as reason:
                content = attempt.purpose == "optimise" and isinstance(reason, NoCode) and not attempt.reply.calls()
                self._history.keep(number, Candidate(objection=NOTHING_TO_GAIN if content else str(reason)))
            else:
                self._history.judge(number, code)

    def tune(self, state: State) -> None:
        self._history.tune()

    def plan(self, state: State) -> State:
        if reason := reason_to_stop(self._history) or state.get("silent"):
            return State(stopped=reason)
        return State(round=open_attempts(self._history))

    def look_up(self, state: State) -> None:
        for turn in (turn for number in state["round"] for turn in self._run.attempt(number).turns):
            if turn.results is None:
                turn.results = self._tools.results(turn.reply)
                self._history.save()

    def ask(self, state: State) -> State:
        # Gathering the material takes seconds, which a run that asks nothing is spared.
        self._asking = self._asking or Asking(
            self._history, self._author, Requests(self._history, self._material), self._tools
        )
        if reason := self._asking.ask(state["round"]):
            return State(round=[], silent=reason)
        return State(round=[number for number in state["round"] if self._run.attempt(number).open])
