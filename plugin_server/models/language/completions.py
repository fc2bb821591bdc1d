"""The chat completions protocol. Importing this imports `openai`."""

import asyncio
import base64
import io
import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

import openai
from PIL import Image

from pathrag.chat import Prompt, Reply
from plugin_server.core.settings import ModelSettings
from plugin_server.models.language.address import Address
from plugin_server.models.language.presets import RETIRED
from plugin_server.models.language.thoughts import ONLY_THOUGHT, THINKING_TOKENS, AnswerStream

_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "user-agent", "content-type"}
_PLAIN_HEADERS |= {"content-length", "connection"}
_CHARACTERS_A_TOKEN = 40
"""Far more than any tokeniser gives: past this, the endpoint is ignoring the limit."""
MAX_REPLY_BYTES = 16 << 20
_NOT_A_COMPLETION = "sent something that is not a chat completion. Check the URL"
_SLOWEST = 10
"""A whole reply may take this many times the longest silence."""


class _ReplyError(Exception):
    """Its text completes "The endpoint at HOST ..."."""


class _OnlyThoughtError(_ReplyError):
    """The limit of tokens came before the first word of the answer."""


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
        self._client = openai.AsyncOpenAI(
            base_url=self._address.base_url,
            api_key="unused",
            default_query=dict(self._address.query),
            timeout=self._settings.endpoint_timeout_s,
            max_retries=self._settings.endpoint_retries,
            # A redirect or a proxy would take pixels somewhere that the user did not name.
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                trust_env=not self._address.loopback,
                event_hooks={"request": [self._set_headers], "response": [_limit_size]},
            ),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def _set_headers(self, request: Any) -> None:
        """The client adds credentials from OPENAI_* variables, whatever the host: drop them."""
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def only_model(self) -> str:
        """The name of the endpoint's one model. Empty if it keeps no list."""
        try:
            listing = await self._client.with_options(max_retries=0).get("/models", cast_to=object)
            names = [str(model["id"]) for model in listing["data"]]  # type: ignore[index]
        except (openai.APIError, _ReplyError, ValueError, LookupError, TypeError):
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
                async with asyncio.timeout(_SLOWEST * self._settings.endpoint_timeout_s):
                    put(await self._with_retries(_request(model, prompt), keep, pieces))
            except Exception as error:
                failure = self.explain(error)
                if model in RETIRED and getattr(error, "status_code", 0) in (400, 404, 410):
                    failure += f" {RETIRED[model]}"
                if isinstance(error, openai.APIConnectionError | openai.AuthenticationError):
                    self._hopeless = failure  # the views still waiting would fare no better
                put(Reply("".join(pieces), failure))

    async def _with_retries(
        self, request: dict[str, Any], keep: Callable[[str], None], pieces: list[str]
    ) -> Reply:
        """The client retries until a reply starts. This retries one that then gave no text."""
        tries_left, may_think = self._settings.endpoint_retries, False
        room = _CHARACTERS_A_TOKEN * request["max_tokens"]
        while True:
            if self._thinks and not may_think:
                limit = "max_tokens" if "max_tokens" in request else "max_completion_tokens"
                request[limit] += THINKING_TOKENS
                request["extra_body"], may_think = {"reasoning_effort": "none"}, True
            try:
                return await self._stream(request, AnswerStream(keep), room)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                # OpenAI's newer models refuse these two, which all other servers expect.
                if "max_completion_tokens" in error.message and "max_tokens" in request:
                    request["max_completion_tokens"] = 8 * request.pop("max_tokens")
                elif "temperature" in error.message and "temperature" in request:
                    del request["temperature"]
                elif not request.pop("extra_body", None):  # not all can be asked not to think
                    raise
            except _OnlyThoughtError:
                if may_think or pieces:
                    raise
            except _ReplyError:
                if pieces or not tries_left:
                    raise
                tries_left -= 1

    async def _stream(self, request: dict[str, Any], answer: AnswerStream, room: int) -> Reply:
        """Read one reply, of which at most `room` characters may be the answer."""
        ending, thought = None, False
        async with await self._client.chat.completions.create(**request) as stream:
            try:
                async for message, reason in _messages(stream):
                    thought |= bool(message.get("reasoning") or message.get("reasoning_content"))
                    text = _text(message)
                    for start in range(0, len(text), 1024):
                        if answer.shown < room:
                            answer.add(text[start : start + 1024])
                    if ending := "length" if answer.shown >= room else reason:
                        break
            except (_ReplyError, openai.APITimeoutError):
                raise
            except (openai.APIConnectionError, json.JSONDecodeError):
                pass  # the stream was cut, perhaps within a line
            except openai.APIError as error:
                detail = error.body if isinstance(error.body, str) else error.message
                detail = " ".join(self._redacted(detail).split())[:200]
                raise _ReplyError(f"failed as it wrote ({detail}). See its log") from error
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise _ReplyError(_NOT_A_COMPLETION) from error
            except Exception as error:  # older clients let the transport's own errors through
                if "timeout" in type(error).__name__.lower():
                    raise TimeoutError from error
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

    def explain(self, error: Exception) -> str:
        """One line on a failure, with no key in it."""
        if isinstance(error, _ReplyError):
            cause = str(error)
        elif isinstance(error, TimeoutError | openai.APITimeoutError):
            cause = (
                f"timed out (the limit on silence is {self._settings.endpoint_timeout_s:g} s). "
                "Raise SLIDEQUERY_ENDPOINT_TIMEOUT_S if it is merely slow"
            )
        elif isinstance(error, openai.APIConnectionError):
            cause = "cannot be reached. Check the URL, and that the server is running"
        elif isinstance(error, openai.APIStatusError):
            cause = self._explain_status(error)
        else:
            cause = f"could not be asked ({type(error).__name__}). Check the URL"
        return self._redacted(f"The endpoint at {self._address.host} {cause}.")

    def _explain_status(self, error: openai.APIStatusError) -> str:
        status = error.status_code
        if status in (401, 403):  # what these say often quotes a part of the key
            wrong = "Check its key" if self._key else "Give it a key, as in SLIDEQUERY_VLM_API_KEY"
            return f"refused access (HTTP {status}). {wrong}"
        body = error.body
        detail = body.get("message") or body.get("detail") if isinstance(body, dict) else body
        detail = " ".join(self._redacted(str(detail or "")).split())[:200]
        if status == 429:
            advice = "It is limiting requests: wait, or lower SLIDEQUERY_ENDPOINT_CONCURRENCY"
        elif status >= 500:
            advice = "See its log"
        elif status < 400:
            advice = "Redirects are not followed: give the final URL"
        else:
            advice = "Check the URL, the model's name, and that the model takes images"
        return f"answered HTTP {status}{f' ({detail})' if detail else ''}. {advice}"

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


async def _limit_size(response: Any) -> None:
    """Make every way of reading `response` stop at `MAX_REPLY_BYTES`, and note its last bytes."""
    read, response.tail = response.aiter_bytes, b""

    async def limited(*size: Any, **options: Any) -> AsyncIterator[bytes]:
        total = 0
        async for chunk in read(*size, **options):
            total, response.tail = total + len(chunk), (response.tail + chunk)[-32:]
            if total > MAX_REPLY_BYTES:
                raise _ReplyError(
                    f"sent over {MAX_REPLY_BYTES >> 20} MB as one reply. Check the URL"
                )
            yield chunk
            if _has_ended(response):  # the client would wait for the server to hang up
                return

    response.aiter_bytes = limited


def _has_ended(response: Any) -> bool:
    """The client hides the closing "[DONE]", which tells a whole stream from one cut short."""
    return bool(re.search(rb"[\r\n]data: ?\[DONE]\s*$", response.tail))


async def _messages(stream: Any) -> AsyncIterator[tuple[dict[str, Any], str | None]]:
    """Each piece of the reply, with the reason for ending once there is one."""
    if "event-stream" not in stream.response.headers.get("content-type", ""):  # it ignored `stream`
        try:
            choice = json.loads(await stream.response.aread())["choices"][0]
        except ValueError as error:
            raise _ReplyError(_NOT_A_COMPLETION) from error
        yield choice["message"], choice.get("finish_reason") or "stop"
        return
    async for chunk in stream:
        for choice in (chunk.to_dict(warnings=False).get("choices") or [])[:1]:
            yield choice.get("delta") or {}, choice.get("finish_reason")
    if _has_ended(stream.response):
        yield {}, "stop"


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)
