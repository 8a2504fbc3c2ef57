"""A rate-limited provider on a loopback port."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Usage: bash call.sh. It asks $PROVIDER_PORT with $CHAT_KEY, and fails unless the answer is 200.
CALL = r"""
exec 3<>"/dev/tcp/127.0.0.1/$PROVIDER_PORT"
printf 'GET /%s HTTP/1.0\r\nAuthorization: %s\r\n\r\n' "$LANE_NAME" "$CHAT_KEY" >&3
read -r status <&3
echo "$status"
[[ $status == *" 200 "* ]]
"""


class LoopbackProvider(ThreadingHTTPServer):
    """Use it in a `with` block. `calls` lists each (lane, key), and `peak` is the most calls at once.

    A call lasts long enough for one too many to show. The first waits for `company` calls to be there.
    """

    def __init__(self, limited_key=None, company=1):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.limited_key, self.company = limited_key, company
        self.calls, self.active, self.peak = [], 0, 0
        self.changed = threading.Condition()
        self.env = {"PROVIDER_PORT": str(self.server_port)}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, key = self.server, self.headers["Authorization"]
        with provider.changed:
            provider.calls.append((self.path[1:], key))
            provider.active += 1
            provider.peak = max(provider.peak, provider.active)
            provider.changed.notify_all()
            provider.changed.wait_for(lambda: provider.peak >= provider.company, 60)
            provider.changed.wait_for(lambda: provider.active > provider.company, 0.05)
            provider.active -= 1
        self.send_response(429 if key == provider.limited_key else 200)
        self.end_headers()

    def log_message(self, *_):
        pass
