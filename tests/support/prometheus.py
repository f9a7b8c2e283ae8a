"""A real Prometheus on loopback, and a stand-in for the exporter that it scrapes."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import urlopen

from scripts.kafka import free_port
from tests.support import gpus
from tests.support.kit import unavailable, wait_for


class Prometheus:
    def __init__(self, folder):
        if not (shutil.which("prometheus") and shutil.which("promtool")):
            unavailable("prometheus is not installed")
        folder.mkdir()
        self._folder, self._address, self._process = folder, f"127.0.0.1:{free_port()}", None
        self.url = f"http://{self._address}"

    def load(self, found, exporter="dcgm"):
        """Stores readings from the past. Call it before `start`."""
        ordered = sorted(gpus.metrics(found, exporter), key=lambda each: (each[1], each[0]))
        text = "".join(f"{gpus.line(*each[1:])} {each[0]}\n" for each in ordered)
        (path := self._folder / "past.txt").write_text(f"{text}# EOF\n")
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", path, self._folder / "data"]
        subprocess.run(command, check=True, capture_output=True)

    def start(self, target=None, *options, job="gpu", rules=None):
        scrapes = [{"job_name": job, "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}]
        settings = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(rules)] if rules else []}
        settings["scrape_configs"] = scrapes if target else []
        (config := self._folder / "config.yml").write_text(json.dumps(settings))
        command = ["prometheus", f"--config.file={config}", f"--web.listen-address={self._address}", *options]
        command += [f"--storage.tsdb.path={self._folder}/data", "--storage.tsdb.retention.time=100y"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_for(self._is_ready)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    def stored(self, metric):
        """Returns each stored sample of the last hour, as its labels, its time in milliseconds and its value."""
        with urlopen(f"{self.url}/api/v1/query?{urlencode({'query': f'{metric}[1h]'})}") as reply:
            result = json.load(reply)["data"]["result"]
        return [(each["metric"], round(at * 1000), float(value)) for each in result for at, value in each["values"]]

    def _is_ready(self):
        with suppress(OSError), urlopen(f"{self.url}/-/ready"):
            return True
        return False


class Exporter:
    """Serves dcgm-exporter's page for the readings that `read` returns."""

    def __init__(self, read):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = gpus.page(read()).encode()
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def victoria_metrics(folder, found):
    """Gives the URL of a real server that has these readings."""
    if not shutil.which("victoria-metrics"):
        unavailable("victoria-metrics is not installed")
    address = f"127.0.0.1:{free_port()}"
    options = (
        f"-httpListenAddr={address}",
        f"-storageDataPath={folder}",
        "-retentionPeriod=100y",
        "-loggerLevel=ERROR",
    )
    series = (
        {
            "metric": each["metric"],
            "timestamps": [round(at * 1000) for at, _ in each["values"]],
            "values": [float(value) for _, value in each["values"]],
        }
        for each in json.loads(gpus.reply(found))["data"]["result"]
    )

    def answers(path, data=None):
        with suppress(OSError), urlopen(f"http://{address}/{path}", data) as reply:
            return reply.read() or True

    with subprocess.Popen(["victoria-metrics", *options]) as process:
        try:
            wait_for(lambda: answers("health"))
            assert answers("api/v1/import", "\n".join(map(json.dumps, series)).encode())
            count = "api/v1/export?match[]=DCGM_FI_DEV_GPU_UTIL"
            wait_for(lambda: answers("internal/force_flush") and _samples_in(answers(count)) == len(found))
            yield f"http://{address}"
        finally:
            process.terminate()


def _samples_in(export):
    return sum(len(json.loads(line)["values"]) for line in export.splitlines()) if isinstance(export, bytes) else 0
