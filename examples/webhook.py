"""Prints the alerts that a webhook route sends. Usage: webhook.py PORT"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Printer(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(f"{alert['severity']} {alert['rule']}: {alert['summary']}", flush=True)
        self.send_response_only(204)
        self.end_headers()


HTTPServer(("127.0.0.1", int(sys.argv[1])), Printer).serve_forever()
