"""OpenAI's chat completions protocol, for endpoints that may be slow, strict or faulty."""

import asyncio
import base64
import io
import json
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, Self, TypeVar

import httpx2
from PIL import Image

from pathrag.chat import Prompt, Reply
from plugin_server.core.settings import ModelSettings
from plugin_server.models.language.address import Address
from plugin_server.models.language.presets import RETIRED
from plugin_server.models.language.thoughts import ONLY_THOUGHT, THINKING_TOKENS, AnswerStream

_CHARACTERS_A_TOKEN = 40
"""Far more than any tokeniser gives: past this, the endpoint is ignoring the limit."""
MAX_REPLY_BYTES = 16 << 20
_NOT_A_COMPLETION = "sent something that is not a chat completion. Check the URL"
_SLOWEST = 10
"""A whole reply may take this many times the longest silence."""
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60
_LIMITS = {"max_tokens", "max_completion_tokens"}
_FULL_CONTEXT = re.compile(r"context (length|size|window)|max_model_len", re.IGNORECASE)
_last_heard: dict[str, float] = {}
"""When each host last sent a piece of any reply to this process."""
T = TypeVar("T")


class _ReplyError(Exception):
    """Its text completes "The endpoint at HOST ..."."""


class _OnlyThoughtError(_ReplyError):
    """The limit of tokens came before the first word of the answer."""


class _StatusError(Exception):
    """A response that is not a success. Its text is the endpoint's own message."""

    def __init__(self, response: httpx2.Response, body: bytes) -> None:
        self.status, self.pause_s = response.status_code, None
        for header, unit_s in (("retry-after", 1), ("retry-after-ms", 0.001)):
            with suppress(KeyError, ValueError):
                self.pause_s = float(response.headers[header]) * unit_s
        try:
            super().__init__(_error_message(json.loads(body)))
        except ValueError:
            super().__init__(body.decode(errors="replace"))


class Completions:
    """Asks one endpoint, several prompts at a time. Use it with `async with`."""

    def __init__(self, address: Address, key: str | None, settings: ModelSettings) -> None:
        self._address = address
        self._key = (key or "").strip()
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.endpoint_concurrency)
        self._hopeless: str | None = None
        self._thinks = False

    async def __aenter__(self) -> Self:
        if not (self._key.isascii() and self._key.isprintable()):
            raise _ReplyError("was not asked: its key holds a character that no key has. Check it")
        self._client = httpx2.AsyncClient(
            base_url=self._address.base_url,
            params=dict(self._address.query),
            headers={"authorization": f"Bearer {self._key}"} if self._key else None,
            timeout=httpx2.Timeout(self._settings.endpoint_timeout_s, read=None),
            # A redirect or a proxy would take pixels somewhere that the user did not name.
            follow_redirects=False,
            trust_env=not self._address.loopback,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    async def only_model(self) -> str:
        """The name of the endpoint's one model. Empty if it keeps no list."""
        try:
            async with (
                asyncio.timeout(self._settings.endpoint_timeout_s),
                self._client.stream("GET", "models") as response,
            ):
                listing = json.loads(await _joined(_limited(response)))
            names = [str(model["id"]) for model in listing["data"]]
        except (httpx2.RequestError, OSError, _ReplyError, ValueError, LookupError, TypeError):
            return ""  # if something is wrong, the real request will say what
        if len(names) > 1:
            raise _ReplyError(
                f"has {len(names)} models ({', '.join(names[:6])}). Name one, as URL#MODEL"
            )
        return names[0] if names else ""

    async def ask(self, model: str, prompt: Prompt, put: Callable[[str | Reply], None]) -> None:
        """Give `put` the pieces of the reply as they come, then the whole."""
        pieces: list[str] = []

        def keep(piece: str) -> None:
            pieces.append(piece)
            put(piece)

        async with self._slots:
            if self._hopeless:
                put(Reply(failure=self._hopeless))
                return
            try:
                put(await self._with_retries(_request(model, prompt), keep, pieces))
            except Exception as error:
                failure, status = self.explain(error), getattr(error, "status", 0)
                if model in RETIRED and status in (400, 404, 410):
                    failure += f" {RETIRED[model]}"
                if status == 401 or (
                    isinstance(error, httpx2.TransportError | TimeoutError) and not pieces
                ):
                    self._hopeless = failure  # the views still waiting would fare no better
                put(Reply("".join(pieces), failure))

    async def _with_retries(
        self, request: dict[str, Any], keep: Callable[[str], None], pieces: list[str]
    ) -> Reply:
        """Try again after a passing fault or a refused option, unless text has been shown."""
        faults, may_think = 0, False
        room = _CHARACTERS_A_TOKEN * request["max_tokens"]
        while True:
            if self._thinks and not may_think:
                for limit in _LIMITS & request.keys():
                    request[limit] += THINKING_TOKENS
                request["reasoning_effort"], may_think = "none", True
            try:
                return await self._reply(request, AnswerStream(keep), room)
            except _OnlyThoughtError:
                if may_think or pieces:
                    raise
            except (_ReplyError, _StatusError, httpx2.RequestError, TimeoutError) as error:
                status = getattr(error, "status", 500)
                if status in (400, 422) and _adapt(request, str(error)):
                    continue
                passing = status >= 500 or status in (408, 409, 429)
                if pieces or not passing or faults == self._settings.endpoint_retries:
                    raise
                pause_s = getattr(error, "pause_s", None) or _FIRST_PAUSE_S * 2**faults
                faults += 1
                await asyncio.sleep(min(_LONGEST_PAUSE_S, pause_s))

    async def _reply(self, request: dict[str, Any], answer: AnswerStream, room: int) -> Reply:
        """Read one reply, of which at most `room` characters may be the answer."""
        ending, thought = None, False
        try:
            async with aclosing(self._messages(request)) as messages:
                async for message, reason in messages:
                    thought |= bool(message.get("reasoning") or message.get("reasoning_content"))
                    text = _text(message)
                    for start in range(0, len(text), 1024):
                        if answer.shown < room:
                            answer.add(text[start : start + 1024])
                    if ending := "length" if answer.shown >= room else reason:
                        break
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise _ReplyError(_NOT_A_COMPLETION) from error
        text = answer.finish()
        if not ending:
            raise _ReplyError("cut its stream short. Ask again, and see its log if this recurs")
        if ending == "content_filter":
            raise _ReplyError("withheld the reply by its content filter. Try another model")
        if ending == "length" and (thought or answer.thought or not text.strip()):
            self._thinks = True
            if not text.strip():
                raise _OnlyThoughtError(f"has a model that {ONLY_THOUGHT}")
        if not text.strip():
            raise _ReplyError("sent an empty reply. Reword the question, or try another model")
        return Reply(text, truncated=ending == "length")

    async def _messages(
        self, request: dict[str, Any]
    ) -> AsyncGenerator[tuple[dict[str, Any], str | None]]:
        """Each piece of the reply, with the reason for ending once there is one."""
        sent = self._client.build_request("POST", "chat/completions", json=request)
        response = await self._in_queue(self._client.send(sent, stream=True))
        async with aclosing(response):
            body = self._in_time(_limited(response))
            if not response.is_success:
                raise _StatusError(response, await _joined(body))
            if "event-stream" not in response.headers.get("content-type", ""):  # not a stream
                choice = json.loads(await _joined(body))["choices"][0]
                yield choice["message"], choice.get("finish_reason") or "stop"
                return
            # A stream may be cut anywhere, even within a line.
            with suppress(httpx2.NetworkError, httpx2.ProtocolError, json.JSONDecodeError):
                headers = {"content-type": "text/event-stream"}
                limited = httpx2.Response(
                    200, headers=headers, content=body, request=response.request
                )
                async for event in httpx2.EventSource(limited, max_event_size=None):
                    if event.data.strip() == "[DONE]":
                        yield {}, "stop"
                        return
                    chunk = json.loads(event.data or "{}")
                    if chunk.get("error"):
                        detail = self._excerpt(_error_message(chunk))
                        raise _ReplyError(f"failed as it wrote ({detail}). See its log")
                    for choice in (chunk.get("choices") or [])[:1]:
                        yield choice.get("delta") or {}, choice.get("finish_reason")

    async def _in_queue(self, start: Awaitable[T]) -> T:
        """Wait for a reply to start. The endpoint is not silent while it writes another of ours.

        Ollama, for one, answers one request at a time and says nothing to the others meanwhile.
        """
        task, asked = asyncio.ensure_future(start), time.monotonic()
        silence_s = self._settings.endpoint_timeout_s
        last_turn = asked + _SLOWEST * silence_s * self._settings.endpoint_concurrency
        try:
            while not task.done():
                heard = max(asked, _last_heard.get(self._address.host, asked))
                left_s = min(heard + silence_s, last_turn) - time.monotonic()
                if left_s <= 0:
                    raise TimeoutError
                await asyncio.wait([task], timeout=left_s)
            return task.result()
        finally:
            task.cancel()

    async def _in_time(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """The same chunks, under the limits on a silence and on a whole reply."""
        silence_s = self._settings.endpoint_timeout_s
        chunk = await self._in_queue(anext(chunks, b""))
        end = time.monotonic() + _SLOWEST * silence_s
        while chunk:
            _last_heard[self._address.host] = time.monotonic()
            yield chunk
            async with asyncio.timeout(min(silence_s, end - time.monotonic())):
                chunk = await anext(chunks, b"")

    def explain(self, error: Exception) -> str:
        """One line on a failure, with no key in it."""
        if isinstance(error, _ReplyError):
            cause = str(error)
        elif isinstance(error, TimeoutError | httpx2.TimeoutException):
            cause = (
                f"timed out (the limit on silence is {self._settings.endpoint_timeout_s:g} s). "
                "Raise SLIDEQUERY_ENDPOINT_TIMEOUT_S if it is merely slow"
            )
        elif isinstance(error, httpx2.TransportError):
            cause = "cannot be reached. Check the URL, and that the server is running"
        elif isinstance(error, _StatusError):
            cause = self._explain_status(error.status, self._excerpt(str(error)))
        else:
            cause = f"could not be asked ({type(error).__name__}). Check the URL"
        return self._redacted(f"The endpoint at {self._address.host} {cause}.")

    def _explain_status(self, status: int, detail: str) -> str:
        if status in (401, 403):  # what these say often quotes a part of the key
            wrong = "Check its key" if self._key else "Give it a key, as in SLIDEQUERY_VLM_API_KEY"
            return f"refused access (HTTP {status}). {wrong}"
        if status == 429:
            advice = "It is limiting requests: wait, or lower SLIDEQUERY_ENDPOINT_CONCURRENCY"
        elif status >= 500:
            advice = "See its log"
        elif _FULL_CONTEXT.search(detail):
            advice = "Its context is full: start it with a longer one, or begin a new conversation"
        elif status < 400:
            advice = "Redirects are not followed: give the final URL"
        else:
            advice = "Check the URL, the model's name, and that the model takes images"
        return f"answered HTTP {status}{f' ({detail})' if detail else ''}. {advice}"

    def _excerpt(self, text: str) -> str:
        return " ".join(self._redacted(text).split())[:200]

    def _redacted(self, text: str) -> str:
        for secret in (self._key, *(value for _, value in self._address.query)):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return text


def _request(model: str, prompt: Prompt) -> dict[str, Any]:
    content: str | list[dict[str, Any]] = prompt.text
    if prompt.image is not None:
        picture = io.BytesIO()
        Image.fromarray(prompt.image).save(picture, "JPEG", quality=95, subsampling=0)
        url = f"data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}"
        content = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": prompt.text},
        ]
    return {
        "model": model or "default",
        "messages": [{"role": "user", "content": content}],
        "max_tokens": prompt.max_tokens,
        "temperature": 0,
        "stream": True,
    }


def _adapt(request: dict[str, Any], refusal: str) -> bool:
    """Change what an endpoint may have refused. False means that nothing is left to change."""
    if _FULL_CONTEXT.search(refusal):
        # With no limit, vLLM writes into the room that is left, which is less than was asked for.
        return any(request.pop(limit, None) for limit in _LIMITS)
    # OpenAI's newer models refuse these two, which all other servers expect.
    if re.search(r"[Uu]se \W?max_completion_tokens", refusal) and "max_tokens" in request:
        request["max_completion_tokens"] = 8 * request.pop("max_tokens")
    elif "temperature" in refusal and "temperature" in request:
        del request["temperature"]
    else:
        return bool(request.pop("reasoning_effort", None))  # not all can be asked not to think
    return True


async def _limited(response: httpx2.Response) -> AsyncIterator[bytes]:
    """The decompressed body, which may hold `MAX_REPLY_BYTES` at most."""
    total = 0
    async for chunk in response.aiter_bytes():
        total += len(chunk)
        if total > MAX_REPLY_BYTES:
            raise _ReplyError(f"sent over {MAX_REPLY_BYTES >> 20} MB as one reply. Check the URL")
        yield chunk


async def _joined(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


def _error_message(body: object) -> str:
    """The text of an error, wherever in the JSON a server puts it."""
    while isinstance(body, dict):
        body = body.get("error") or body.get("message") or body.get("detail")
    return str(body or "")


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
