"""GitHub's API for one workflow run, on a loopback port, for the real `gh`."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

# gh speaks plain HTTP to this host. The server is its proxy for every host, so no request goes elsewhere.
HOST = "github.localhost"
RUN = "9876543210"
URL = f"https://{HOST}/acme/shop/actions/runs/{RUN}"
_ACTIONS = "/repos/acme/shop/actions"
_TOKEN = "gh-canary-3f9a51c7"


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class LoopbackGitHub(ThreadingHTTPServer):
    """`refusals` maps the end of a request's path and query to the (status, message) that answers it."""

    def __init__(self, config):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.state = {"head_sha": "a" * 40, "status": "completed", "conclusion": "failure"}
        self.artifacts, self.archives, self.refusals, self.downloaded = [], {}, {}, []
        proxy = f"http://127.0.0.1:{self.server_port}"
        names = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}
        self.env = names | {name.upper(): value for name, value in names.items()}
        self.env |= dict.fromkeys(("GH_REPO", "GH_ENTERPRISE_TOKEN"), "")
        self.env |= {"GH_HOST": HOST, "GH_TOKEN": _TOKEN, "GH_CONFIG_DIR": str(config)}
        self.env |= {"GH_NO_UPDATE_NOTIFIER": "1"}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def upload(self, name, content=b"", *, expired=False):
        number = len(self.archives) + 1
        self.archives[number] = content = zipped(content) if isinstance(content, dict) else content
        self.artifacts.insert(
            0, {"id": number, "name": name, "expired": expired, "size_in_bytes": len(content)}
        )
        return number

    def answer(self, url, authorization):
        parts = urlsplit(url)
        if parts.hostname == "blobs.localhost":
            self.downloaded.append(number := int(parts.path[1:]))
            return 200, self.archives[number], {"Content-Type": "application/zip"}
        if authorization != f"token {_TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        for end, (status, message) in self.refusals.items():
            if url.endswith(end):
                return status, {"message": message}, {}
        if parts.path == f"{_ACTIONS}/runs/{RUN}":
            return 200, self.state, {}
        if parts.path == f"{_ACTIONS}/runs/{RUN}/artifacts":
            query = {key: int(values[0]) for key, values in parse_qs(parts.query).items()}
            size, page = min(query.get("per_page", 30), 100), query.get("page", 1)
            following = f'<{url.partition("?")[0]}?per_page={size}&page={page + 1}>; rel="next"'
            link = {"Link": following} if page * size < len(self.artifacts) else {}
            rows = self.artifacts[(page - 1) * size : page * size]
            return 200, {"total_count": len(self.artifacts), "artifacts": rows}, link
        if parts.path.startswith(f"{_ACTIONS}/artifacts/"):
            return 302, b"", {"Location": f"http://blobs.localhost/{parts.path.split('/')[-2]}"}
        return 404, {"message": "Not Found"}, {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, headers = self.server.answer(self.path, self.headers["Authorization"])
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (
            {"Content-Type": "application/json", "Content-Length": len(content)} | headers
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
