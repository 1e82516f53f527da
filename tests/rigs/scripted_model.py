"""An OpenAI-compatible server on loopback, whose replies a test writes."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Raw:
    """A reply with any status and body."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Received:
    path: str
    headers: dict
    body: dict


DROP = object()
"""Closes the connection without a word."""
HANG = object()
"""Says nothing until the server is closed."""
DRIP = object()
"""Begins a reply, and sends blank lines until the server is closed."""


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def call(name, arguments="{}", id=None):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def submit(code, id=None):
    return call("submit_kernel", json.dumps({"kernel_code": code}), id)


def chat(*calls, content=None, finish=None, tokens=10, choice=None, top=None, **fields):
    """`fields` go into the message, `choice` beside it, and `top` into the document."""
    message = {"role": "assistant", "content": content, "tool_calls": list(calls) or None, **fields}
    reason = finish or ("tool_calls" if calls else "stop")
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": reason, **(choice or {})}],
        "usage": {"prompt_tokens": 100, "completion_tokens": tokens},
        **(top or {}),
    }


def response(*output, tokens=10, **fields):
    """For the Responses API. Takes its items, plain text, and calls as `call` makes them."""
    usage = {"input_tokens": 100, "output_tokens": tokens}
    return {"object": "response", "status": "completed", "output": list(map(_item_of, output)), "usage": usage} | fields


def _item_of(said):
    if isinstance(said, str):
        return {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "content": [{"type": "output_text", "text": said}],
        }
    if said["type"] == "function":
        return {"type": "function_call", "id": "fc_1", "call_id": said["id"], **said["function"]}
    return said


def in_order(*replies):
    """One for each request, and the last from then on."""
    left = list(replies)
    return lambda _: left.pop(0) if len(left) > 1 else left[0]


def by_turn(*replies):
    """The same for every episode, however many run at once. Each reply but the last must make one call or none."""

    def script(body):
        history = body.get("messages") or body["input"]
        answers = sum(each.get("role") in ("tool", "user") or "output" in each for each in history)
        return replies[min(answers, len(replies)) - 1]

    return script


class ScriptedModel(ThreadingHTTPServer):
    """`script` turns a request's body into a document, a `Raw`, `DROP`, `HANG` or `DRIP`."""

    request_queue_size = 1024

    def __init__(self, script, remember=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.remember, self.received = script, remember, []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    @property
    def bodies(self):
        return [each.body for each in self.received]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Tests kill their clients, in the middle of a request too.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))))
        if self.server.remember:
            self.server.received.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
        reply = _refusal_of(self.path, body) or self.server.script(body)
        if reply is HANG:
            self.server.closing.wait()
        if reply is DRIP:
            self.send_response(200)
            self.end_headers()
            while not self.server.closing.wait(0.01):
                self.wfile.write(b"\n")
        if reply in (DROP, HANG, DRIP):
            self.close_connection = True
        else:
            self._send(reply if isinstance(reply, Raw) else Raw(200, reply))

    def do_GET(self):
        self._send(Raw(405, {"detail": "Method Not Allowed"}))

    def _send(self, reply):
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content),
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


def _refusal_of(path, body):
    """As strict as real servers are about the history that they are sent."""
    if path.partition("?")[0] not in ("/v1/chat/completions", "/v1/responses"):
        return Raw(404, {"detail": "Not Found"})
    history = body.get("messages") or body["input"]
    calls = [(each["id"], each["function"]["arguments"]) for said in history for each in said.get("tool_calls", [])]
    calls += [(each["call_id"], each["arguments"]) for each in history if each.get("type") == "function_call"]
    answers = [
        each.get("tool_call_id") or each["call_id"] for each in history if "tool_call_id" in each or "output" in each
    ]
    if [name for name, _ in calls] != answers or len(set(answers)) < len(answers) or not all(answers):
        return error(400, "each call needs an id of its own and an answer, in order")
    names = [each["function"]["name"] for said in history for each in said.get("tool_calls", [])]
    if not all(re.fullmatch(r"[\w-]+", name) for name in names):
        return error(400, "the name of a call in the history does not match the pattern")
    with suppress(ValueError):
        if all(isinstance(json.loads(arguments), dict) for _, arguments in calls):
            return None
    return error(400, "the arguments of a call in the history are not a JSON object")
