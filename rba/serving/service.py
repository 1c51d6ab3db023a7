"""`rba serve`: a rule or a stream behind HTTP. It needs the extra `serve`."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import logging
import socket
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client.core import GaugeMetricFamily
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rba.core import defaults
from rba.core.errors import InputError
from rba.files.output import to_json
from rba.serving.decided import MARKS
from rba.serving.deciders import (
    MOST_ITEMS,
    Decider,
    DecideRequest,
    DecideResponse,
    Decision,
    Id,
    Item,
    StreamDecider,
)
from rba.serving.monitor import review
from rba.serving.state import ReusedId, UnknownId
from rba.serving.store import StoreError

MOST_WAITING = 10 * MOST_ITEMS
"""Items in the queue, past which a request gets a 503."""

EXAMPLE = '{"items": [{"id": ID, "group": GROUP, "scores": SCORE}]}'
UPLOAD_SECONDS = ANSWER_SECONDS = SHUTDOWN_SECONDS = 30

OVER_HTTP = {
    ', or pass score_kind="logit"': "",
    ", or -inf to forbid": "",
    "say which they are with --score-kind (in Python, score_kind=)": "send the kind that it was fitted on",
    'unknown="pass"': "rba serve --unknown pass",
    "within=": '"within"',
}
"""The ways out that a refusal offers a Python caller, and what a client can do in their place."""

T = TypeVar("T")
logger = logging.getLogger("rba.serve")


class Person(msgspec.Struct):
    """An id travels in the body, as a path would end up in the logs of proxies."""

    id: Id


class Override(Person):
    """A reviewer's decision in place of the stream's."""

    label: str | int | list[str | int]
    reviewer: str
    reason: str | None = None


class Refusal(msgspec.Struct):
    """The cause, and the way out. After a 4xx nothing has changed. After a 503, send it again."""

    error: str


def create_app(
    decider: Decider, *, token: str | None = None, most_bytes: int = defaults.REQUEST_BYTES
) -> ASGIApp:
    """The ASGI application. With a `token`, every route but `/healthz` asks for it."""
    app = FastAPI(
        title="rba", summary="Decisions by a fairness rule.", version="1", docs_url=None, redoc_url=None
    )
    committer, metrics = _Committer(decider), _Metrics(decider)

    async def body(request: Request, kind: type[T]) -> T:
        return _decoded(await _read(request, most_bytes), kind)

    @app.post("/decide", **_described(DecideRequest, DecideResponse))
    async def decide(request: Request) -> Response:
        """Decide some items. With a state, they are committed before they are answered."""
        items = (await body(request, DecideRequest)).items
        decisions = await committer.decide(items) if items else []
        metrics.count(decisions)
        return _json(DecideResponse(decisions))

    @app.get("/audit", **_described())
    def audit(period: str | None = None) -> Response:
        """The audit of the current period, or of an earlier one, as `rba audit --json` gives it."""
        return _json(decider.audit(period).to_dict())

    @app.get("/healthz", **_described(), openapi_extra={"security": []})
    def healthz() -> Response:
        """200 while the state can be reached and is served by this rule, and 503 otherwise."""
        try:
            decider.check()
        except StoreError as error:
            # The cause may name a host and a user, and this route is open to all.
            logger.warning("%s", error)
            return _json(Refusal("the state cannot be used now: see the service's log"), 503)
        return _json({"status": "ok"})

    @app.get("/metrics", response_class=Response)
    def scrape() -> Response:
        """Prometheus text: each requirement's value, the monitor's alarms, and this replica's traffic."""
        return Response(
            prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    if isinstance(decider, StreamDecider):

        @app.post("/explain", **_described(Person))
        async def explain(request: Request) -> Response:
            """One person's record: the answer, the score and threshold behind it, and its marks."""
            person = await body(request, Person)
            return _json((await run_in_threadpool(decider.explain, person.id)).to_dict())

        @app.post("/override", **_described(Override))
        async def override(request: Request) -> Response:
            """Replace a decision by a reviewer's. The counts follow."""
            given = msgspec.structs.asdict(await body(request, Override))
            return _json((await run_in_threadpool(decider.override, **given)).to_dict())

        @app.post("/erase", **_described(Person))
        async def erase(request: Request) -> Response:
            """Delete one person's record for good. The counts, which name nobody, stay."""
            await run_in_threadpool(decider.erase, (await body(request, Person)).id)
            return _json({"erased": 1})

    for kind in (InputError, HTTPException):
        app.add_exception_handler(kind, _refused)
    _complete_schema(app.openapi(), secured=token is not None)
    return _Gate(app, token, metrics)


def require_token(host: str, token: str | None) -> None:
    """Refuse to listen beyond this machine without a token."""
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    if not token:
        raise InputError(
            f"--host {host} can be reached from other machines: set RBA_TOKEN to a long secret, which "
            "clients send as a bearer token, or listen on 127.0.0.1"
        )


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port} ({error.strerror}): name another") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then finish the requests that have come. Requests are not logged."""
    config = uvicorn.Config(
        app,
        access_log=False,
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    # Uvicorn raises the signal again once it has shut down cleanly.
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


class _Committer:
    """Requests that arrive while one commit is under way share the next."""

    def __init__(self, decider: Decider) -> None:
        self._decider, self._thread = decider, ThreadPoolExecutor(1, "rba-commit")
        self._waiting: list[tuple[list[Item], asyncio.Future[Any]]] = []
        self._items = 0
        self._task: asyncio.Task[None] | None = None

    async def decide(self, items: list[Item]) -> list[Decision]:
        if self._items > MOST_WAITING:
            raise StoreError("too many items are waiting, and nothing of this request was counted: try again")
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((items, answer))
        self._items += len(items)
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await answer
        except TimeoutError:
            raise StoreError(
                "the state has not answered in time: send the same ids again, and each is counted once"
            ) from None

    async def _drain(self) -> None:
        while waiting := [each for each in self._waiting if not each[1].cancelled()]:
            self._waiting, self._items = [], 0
            work = self._thread.submit(self._decider.decide_requests, [items for items, _ in waiting])
            try:
                results: list[Any] = await asyncio.wrap_future(work)
            except Exception as error:
                results = [error] * len(waiting)
            for (_, answer), result in zip(waiting, results, strict=True):
                if not answer.cancelled():
                    (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)
        self._waiting, self._items, self._task = [], 0, None


class _Metrics:
    """The gauges are of the whole state, and are read at each scrape. The counters are of this replica."""

    def __init__(self, decider: Decider) -> None:
        self._decider, self.registry = decider, prometheus.CollectorRegistry()
        own: dict[str, Any] = {"namespace": "rba", "registry": self.registry}
        self.requests = prometheus.Counter("requests", "Requests answered.", ["route", "status"], **own)
        self.seconds = prometheus.Histogram("request_seconds", "Time to answer a request.", ["route"], **own)
        self._decisions = prometheus.Counter("decisions", "Items answered, repeats included.", **own)
        marked = prometheus.Counter("marked_decisions", "Items answered with a mark.", ["mark"], **own)
        self._marked = {mark: marked.labels(mark) for mark in MARKS}
        prometheus.ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count(self, decisions: list[Decision]) -> None:
        self._decisions.inc(len(decisions))
        for mark, counter in self._marked.items():
            if count := sum(getattr(each, mark) for each in decisions):
                counter.inc(count)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            self._decider.check()
            gauges, up = list(self._gauges()), 1
        except StoreError as error:
            logger.warning("%s", error)
            gauges, up = [], 0
        except InputError:
            gauges, up = [], 1  # A fixed rule whose requirements cannot be audited here.
        yield GaugeMetricFamily("rba_state_up", "1 while the state can be used.", up)
        yield from gauges

    def _gauges(self) -> Iterator[GaugeMetricFamily]:
        audit, constraints = self._decider.audit(), self._decider.rule.constraints
        yield GaugeMetricFamily("rba_period_items", "Decisions counted in the current period.", audit.items)
        findings = audit.to_dict()["requirements"]
        for key, text in (("value", "Its worst figure."), ("limit", "Its limit."), ("met", "1 if it holds.")):
            values = {each["name"]: float("nan") if each[key] is None else each[key] for each in findings}
            yield _by_requirement(f"rba_requirement_{key}", f"{text} NaN until it can be checked.", values)
        # A log that has grown too large to monitor must not take the other figures with it.
        with suppress(InputError):
            watched = review(self._decider.log(), constraints, defaults.MONITOR_CONFIDENCE)
            alarms = [each["name"] for each in watched.alarms]
            counts = {name: alarms.count(name) for name in constraints.limits}
            yield _by_requirement("rba_monitor_alarms", "The monitor's alarms, over all periods.", counts)


def _by_requirement(name: str, text: str, values: dict[str, Any]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, text, labels=["requirement"])
    for requirement, value in values.items():
        gauge.add_metric([requirement], float(value))
    return gauge


class _Gate:
    """Checks the token, counts the request, and keeps the message of an unexpected error out of the log."""

    def __init__(self, app: FastAPI, token: str | None, metrics: _Metrics) -> None:
        self._app, self._token, self._metrics = app, token and token.encode(), metrics
        self._routes = {getattr(route, "path", None) for route in app.routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500
        route = scope["path"] if scope["path"] in self._routes else "other"

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._refusal(route, dict(scope["headers"])) or self._app)(scope, receive, watched)
        except Exception as error:
            where = "".join(traceback.format_tb(error.__traceback__))
            logger.error("unexpected %s in %s:\n%s", type(error).__name__, route, where)
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(time.perf_counter() - start)

    def _refusal(self, route: str, headers: dict[bytes, bytes]) -> Response | None:
        if route == "/healthz":
            return None
        # Any web page that is open on this machine can reach loopback, and browsers name it in Origin.
        if not self._token and b"origin" in headers:
            return _json(Refusal("a web page needs a token: set RBA_TOKEN"), 403)
        if not self._token:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token):
            return None
        cause = "send the service's token in the header Authorization: Bearer TOKEN"
        return _json(Refusal(cause), 401, {"WWW-Authenticate": "Bearer"})


async def _read(request: Request, most: int) -> bytearray:
    too_large = HTTPException(
        413, f"the request is over the limit of {most:,} bytes: send fewer items at once"
    )
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(
            408, f"the request did not arrive whole within {UPLOAD_SECONDS} seconds"
        ) from None
    return body


def _decoded(body: bytearray, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        form = f"send {EXAMPLE}, whatever your columns are called, or " if "$.items" in str(error) else ""
        raise InputError(f"{error}: {form}see /openapi.json for the form of a request") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise HTTPException(400, f"the body is not JSON in UTF-8: {error}") from None


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json(Refusal(error.detail), error.status_code, error.headers)
    if isinstance(error, StoreError):
        logger.warning("%s", error)
        return _json(Refusal(str(error)), 503, {"Retry-After": "1"})
    cause = str(error)
    for python, http in OVER_HTTP.items():
        cause = cause.replace(python, http)
    status = 409 if isinstance(error, ReusedId) else 404 if isinstance(error, UnknownId) else 422
    return _json(Refusal(cause), status)


def _json(value: object, status: int = 200, headers: Any = None) -> Response:
    text = to_json(value) if isinstance(value, dict) else msgspec.json.encode(value)
    return Response(text, status, headers, "application/json")


def _described(request: type | None = None, response: type | None = None) -> dict[str, Any]:
    """A route's entry in the schema. Bodies are read by msgspec, so FastAPI cannot work it out."""

    def content(kind: type | None) -> dict[str, Any]:
        schema = {"type": "object"} if kind is None else {"$ref": f"#/components/schemas/{kind.__name__}"}
        return {"content": {"application/json": {"schema": schema}}}

    responses = {200: content(response), "4XX": content(Refusal), 503: content(Refusal)}
    extra = {"openapi_extra": {"requestBody": {"required": True, **content(request)}}} if request else {}
    return {"responses": responses, **extra}


def _complete_schema(schema: dict[str, Any], *, secured: bool) -> None:
    kinds = [DecideRequest, DecideResponse, Person, Override, Refusal]
    components = schema.setdefault("components", {})
    models = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")[1]
    components["schemas"] = components.get("schemas", {}) | models
    if secured:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
