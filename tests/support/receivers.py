"""Where alerts are sent to, on loopback."""

import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Webhook:
    """Answers with `status`, and keeps what it accepted."""

    def __init__(self):
        self.status, self.bodies, self.headers, self.tries = 200, [], [], 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = self.rfile.read(int(self.headers["Content-Length"])), receiver.status
                if status == 200:
                    receiver.headers.append(self.headers)
                    receiver.bodies.append(json.loads(body))
                receiver.tries += 1
                self.send_response(status)
                self.send_header("Content-Length", "2")
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.route = f'[[route]]\nname = "hook"\nkind = "webhook"\nurl = "http://{self.address}/hunter2"\n'

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def story(self):
        return [(body["type"], body["subject"]) for body in self.bodies]


def fetch(url):
    """The JSON there, or None while nothing answers."""
    try:
        with urllib.request.urlopen(url, timeout=5) as reply:
            return json.load(reply)
    except OSError:
        return None
