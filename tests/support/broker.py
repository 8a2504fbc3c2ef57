"""A credential broker on a loopback port."""

import json
import secrets
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def refusal(code, status=409, **more):
    return status, {"status": "error", "code": code, "message": code.lower(), **more}


class LoopbackBroker:
    """Use it in a `with` block. Each kind has one credential for each of `payloads`.

    `requests` lists every (action, body). `held` maps (kind, credentialId) to its lease token; remove an
    entry to expire the lease. `script[action]` lists what to do with the next requests: a (status, body)
    to answer with, or a function to call before answering as usual. `terms` is added to each grant.
    """

    token = "broker-canary-51c7e09b"

    def __init__(self, payloads=({"apiKey": "leased-canary-8d41f2a6"},), retry_after_ms=30):
        self.payloads = list(payloads)
        self.retry_after_ms = retry_after_ms
        self.terms = {}
        self.script = defaultdict(list)
        self.requests = []
        self.held = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.broker = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def bodies(self, action):
        return [body for name, body in self.requests if name == action]

    def answer(self, path, authorization, body):
        action = path.removeprefix("/qa-credentials/v1/")
        with self._lock:
            self.requests.append((action, body))
            step = self.script[action].pop(0) if self.script[action] else None
        if callable(step):
            step()
        elif step:
            return step
        if authorization != f"Bearer {self.token}":
            return refusal("AUTH_INVALID", 401)
        with self._lock:
            if action == "acquire":
                return self._acquire(body["kind"])
            if action not in ("heartbeat", "release"):
                return refusal("NOT_FOUND", 404)
            key = body["kind"], body["credentialId"]
            if self.held.get(key) != body["leaseToken"]:
                return refusal("LEASE_NOT_OWNER")
            if action == "release":
                del self.held[key]
            return 200, {"status": "ok"}

    def _acquire(self, kind):
        for index, payload in enumerate(self.payloads):
            name = f"credential-{index}"
            if (kind, name) not in self.held:
                token = self.held[kind, name] = secrets.token_hex(12)
                grant = {"status": "ok", "credentialId": name, "leaseToken": token, "payload": payload}
                return 200, grant | self.terms
        return refusal("POOL_EXHAUSTED", retryAfterMs=self.retry_after_ms)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, answer = self.server.broker.answer(self.path, self.headers["Authorization"], body)
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        if 300 <= status < 400:
            self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
