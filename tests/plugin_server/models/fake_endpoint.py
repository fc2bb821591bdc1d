"""An OpenAI-compatible server on loopback, which misbehaves as it is told to."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FakeEndpoint(ThreadingHTTPServer):
    """`script` is given each request's number, and returns a text to stream or a misbehaviour."""

    daemon_threads = True

    def __init__(self, script=lambda number: "Pink tissue.", models=("only",)):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.models = script, models
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers = [], []
        self.hung_up = threading.Event()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass


def status(code, body=None, **headers):
    def act(handler):
        data = json.dumps(body or {"error": {"message": f"trouble {code}"}}).encode()
        handler.send_response(code)
        sizes = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in {**sizes, "Retry-After-Ms": 1, **headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(data)

    return act


def silent(handler):
    """Says nothing more, until the client hangs up."""
    handler.rfile.read(1)
    handler.server.hung_up.set()


def stream(text, then=None, reason="stop", chunked=False):
    """Streams `text` a word at a time. `then` takes the place of a proper ending."""

    def act(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        if chunked:
            handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        words = [word + " " for word in text.split(" ")]
        choices = [{"delta": {"content": word}} for word in [*words[:-1], words[-1][:-1]]]
        choices += [] if then else [{"delta": {}, "finish_reason": reason}]
        for choice in choices:
            data = f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n".encode()
            handler.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
        then(handler) if then else handler.wfile.write(b"data: [DONE]\n\n")

    return act


def cut(text, chunked=False):
    return stream(text, then=lambda handler: None, chunked=chunked)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(self.headers)
        models = self.server.models
        status(200 if models else 404, {"data": [{"id": name} for name in models]})(self)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            number = len(self.server.requests)
            self.server.requests.append(body)
            self.server.headers.append(self.headers)
        act = self.server.script(number)
        (stream(act) if isinstance(act, str) else act)(self)

    def log_message(self, *_):
        pass
