"""A local server that speaks the Messages API. Its replies are scripted here: none is Claude's."""

import json
import os
import re
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "not-a-real-key-7f3a"
ANSWERING_MODEL = "scripted-stand-in"
SCHEMA = {"first": "The first word.", "middle": "The words between, if any.", "end": "The last word."}


@dataclass
class Call:
    body: dict
    authorization: str

    @property
    def text(self):
        return self.body["messages"][0]["content"]

    @property
    def step(self):
        return "apply" if "<schema>" in self.text else "unify" if "<draft>" in self.text else "propose"

    @property
    def is_retry(self):
        return "An earlier reply" in self.text

    @property
    def prompts(self):
        return [json.loads(line) for line in re.findall(r"^<prompt>\n(.*)$", self.text, re.MULTILINE)]


def message(text, stop_reason="end_turn"):
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    return 200, {
        "id": "msg_0",
        "type": "message",
        "role": "assistant",
        "model": ANSWERING_MODEL,
        "content": [] if text is None else [thinking, {"type": "text", "text": text}],
        "stop_reason": stop_reason,
        "usage": {"input_tokens": 100, "output_tokens": 7},
    }


def error(status, text="scripted failure"):
    return status, {"type": "error", "error": {"type": "api_error", "message": text}}


def proposal(names=SCHEMA):
    spans = [{"name": name, "description": SCHEMA.get(name, "")} for name in names]
    return message(json.dumps({"spans": spans}))


def cut(*positions):
    spans = [{"name": name, "tokens": tokens} for name, tokens in zip(SCHEMA, positions, strict=False)]
    return message(json.dumps({"spans": spans}))


def valid(call):
    if call.step != "apply":
        return proposal()
    first, *middle, last = map(int, re.findall(r'^(\d+) "', call.text, re.MULTILINE))
    return cut([first], middle, [last])


class Server(ThreadingHTTPServer):
    """`script(call)` gives a status and a body, or None for a valid reply. Status 0 hangs up."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.calls, self.answered, self.script = [], [], lambda call: None
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def steps(self, step):
        return [call for call in self.calls if call.step == step]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call = Call(body, self.headers["Authorization"])
        self.server.calls.append(call)
        status, reply = self.server.script(call) or valid(call)
        if status == 0:
            return
        if status == 200:
            self.server.answered.append(call.text)
        is_page = isinstance(reply, str)
        content = (reply if is_page else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def serving(monkeypatch):
    """The stand-in, and the only address that a test can look up or connect to."""
    server = Server()
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def ours(address):
        assert tuple(address) == server.server_address
        return address

    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: look_up(*ours(a[:2]), *a[2:], **k))
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: connect(self, ours(address)))
    yield server
    server.shutdown()
    server.server_close()
