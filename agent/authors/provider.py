"""Any LangChain chat model, or an OpenAI-compatible server."""

import json
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from tilewright.agent.authors.author import AuthorStopped, Request, TooLong
from tilewright.agent.authors.failures import Failure, asked_to_wait, failures_of
from tilewright.agent.keys import PROVIDERS, has_key, keys_in, without_keys
from tilewright.agent.options import Options
from tilewright.agent.reply import Call, Reply
from tilewright.contracts.errors import UsageError, extra

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 300.0

_EXTRAS = ("anthropic",)
# Anthropic insists on a limit, and LangChain's for a model that it does not know is too low for a long kernel.
_REPLY_TOKENS = {"anthropic": 16384}
_FEWEST_REPLY_TOKENS, _MOST_REPLY_TOKENS = 1024, 131072
_OLLAMA_CONTEXT = 32768
_CUT_OFF = {"length", "max_tokens", "model_context_window_exceeded", "incomplete"}
_STOP_FIELDS = ("finish_reason", "stop_reason", "done_reason", "status")


class Provider:
    def __init__(self, provider: str, name: str, options: Options, progress: Callable[[str], None]) -> None:
        provider = provider.lower().replace("-", "_")  # As LangChain reads it.
        self.label = f"{provider}:{name}"
        self._provider, self._name, self._options, self._progress = provider, name, options, progress
        self._key = PROVIDERS[provider].keys[0] if provider in PROVIDERS else "the provider's key"
        self._keys = keys_in(options.base_url or "")
        self._tool_calling = options.tool_calling
        self._reply_tokens = options.reply_tokens or _REPLY_TOKENS.get(provider)
        # The client's own retries would ignore the budget, and retry a key that has no credit.
        self._settings: dict[str, Any] = {"timeout": options.request_timeout, "max_retries": 0}
        self._server = provider
        if options.base_url:
            self._settings["base_url"] = options.base_url
            self._server = f"The server at {urlsplit(options.base_url).netloc.rpartition('@')[2]}"
        if provider in PROVIDERS and not has_key(provider):
            if not (options.base_url or any(map(os.environ.get, PROVIDERS[provider].addresses))):
                raise UsageError(f"{self.label} needs a key. Set {self._key}, or give --base-url for your own server.")
            # The client insists on a key, though such a server wants none.
            self._settings["api_key"] = "none"
        try:
            self._model(self._reply_tokens)
        except ImportError as error:
            remedy = extra(provider) if provider in _EXTRAS else error
            raise UsageError(f"{self.label} needs a package that is not installed. {remedy}") from None
        except Exception as error:
            raise UsageError(
                f"Cannot set up {self.label}. Write provider:name, relay:DIR or replay:FILE; "
                f"a model on an OpenAI-compatible server is openai:NAME. {self._quote(error)}"
            ) from None

    def _model(self, limit: int | None) -> Any:
        from langchain.chat_models import init_chat_model

        settings: dict[str, Any] = self._settings | ({"max_tokens": limit} if limit else {})
        if self._provider == "ollama":
            # Its client ignores the usual names, and its usual context would silently lose most of a request.
            settings |= {"num_predict": limit, "num_ctx": _OLLAMA_CONTEXT}
            settings["client_kwargs"] = {"timeout": settings["timeout"]}
        return init_chat_model(self._name, model_provider=self._provider, **settings)

    def answer(self, request: Request) -> Reply:
        deadline = time.monotonic() + request.seconds
        tries: Counter[Failure] = Counter()
        while True:
            budget = request.tokens if request.tokens and request.tokens < _MOST_REPLY_TOKENS else None
            limit = min(filter(None, (self._reply_tokens, budget)), default=None)
            # A look-up that was written as text has no call for a tool's message to answer.
            tools = self._tool_calling and bool(request.tools) and all(turn.reply.message for turn in request.turns)
            try:
                model = self._model(limit).bind_tools(list(request.tools)) if tools else self._model(limit)
                reply = self._read(model.invoke(self._messages(request, tools)), limit)
            except Exception as error:
                failure = self._diagnosis(error, limit, tools)
                tries[failure] += 1
                self._remedy(failure, error, limit, tries[failure], deadline)
                continue
            if reply.cut_off and limit and limit == self._reply_tokens and not self._options.reply_tokens:
                self._reply_tokens = min(2 * limit, _MOST_REPLY_TOKENS)
            return reply

    def _diagnosis(self, error: Exception, limit: int | None, tools: bool) -> Failure:
        possible = {"smaller reply": (limit or 0) > _FEWEST_REPLY_TOKENS, "no tools": tools}
        return next(failure for failure in failures_of(error) if possible.get(failure.remedy, True))

    def _remedy(self, failure: Failure, error: Exception, limit: int | None, tries: int, deadline: float) -> None:
        """Returns if the request is worth sending again."""
        problem = f"{self._server} {failure.advice.format(key=self._key, timeout=self._options.request_timeout)}"
        if failure.remedy == "smaller reply" and limit:
            self._reply_tokens = max(limit // 2, _FEWEST_REPLY_TOKENS)
            return self._progress(f"{problem} Asking for at most {self._reply_tokens} tokens")
        if failure.remedy == "no tools":
            self._tool_calling = False
            return self._progress(f"{problem} Look-ups go as text")
        if tries <= failure.retries:
            wait = asked_to_wait(error)
            wait = FIRST_WAIT_SECONDS * 2 ** (tries - 1) * random.uniform(1, 1.5) if wait is None else wait
            if wait <= min(LONGEST_WAIT_SECONDS, deadline - time.monotonic()):
                self._progress(f"{problem.partition('. ')[0]}; retry {tries} of {failure.retries} in {wait:.0f} s")
                return time.sleep(wait)
            problem += f" A retry would have to wait {wait:.0f} s, which is too long."
        elif failure.retries:
            problem += f" It was tried {tries} times."
        ending = TooLong if failure.remedy == "shorter request" else AuthorStopped
        raise ending(f"{problem} ({self._quote(error)})") from None

    def _messages(self, request: Request, tools: bool) -> list[Any]:
        from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

        text = request.text if tools else request.as_text()
        content: Any = text
        if self._provider == "anthropic" and request.stable:
            content = [
                {"type": "text", "text": text[: request.stable], "cache_control": {"type": "ephemeral"}},
                {"type": "text", "text": text[request.stable :]},
            ]
        messages: list[Any] = [HumanMessage(content)]
        for turn in request.turns if tools else ():
            calls = [{"name": each.tool, "args": each.arguments or {}, "id": each.id} for each in turn.reply.tool_calls]
            messages.append(AIMessage(**turn.reply.message or {}, tool_calls=calls))
            results = zip(calls, turn.results or (), strict=True)
            messages += [ToolMessage(result, tool_call_id=call["id"]) for call, result in results]
        return messages

    def _read(self, message: Any, limit: int | None) -> Reply:
        usage = message.usage_metadata or {}
        garbled = [call | {"args": None} for call in message.invalid_tool_calls]
        calls = [
            Call(tool=call["name"] or "", arguments=self._hidden(call["args"]), id=call["id"] or f"call_{place}")
            for place, call in enumerate([*message.tool_calls, *garbled])
        ]
        extras = {name: value for name, value in message.additional_kwargs.items() if name != "tool_calls"}
        return Reply(
            text=self._hidden(str(message.text)),
            cut_off=any(str(message.response_metadata.get(field)).lower() in _CUT_OFF for field in _STOP_FIELDS),
            input_tokens=usage.get("input_tokens") or None,
            output_tokens=usage.get("output_tokens") or None,
            limit=limit,
            tool_calls=tuple(calls),
            message=self._hidden({"content": message.content, "additional_kwargs": extras}) if calls else None,
        )

    def _hidden(self, value: Any) -> Any:
        """As plain JSON, with no key and no half of a surrogate pair."""
        text = json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace").decode()
        return json.loads(without_keys(text, self._keys))

    def _quote(self, error: Exception) -> str:
        """Servers repeat a refused key in their error text."""
        return " ".join(without_keys(f"{type(error).__name__}: {error}", self._keys, error=True).split())[:600]
