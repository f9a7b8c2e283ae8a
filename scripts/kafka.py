"""A single-node Apache Kafka on loopback, for trying jobtide and for its tests. Usage: kafka.py start|stop

It runs in Docker where an engine does, and else from the jars on Maven Central. Needs only the standard library.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VERSION = "4.1.2"
REGISTRY_VERSION = "2.3.1.Final"
IMAGE = f"apache/kafka:{VERSION}"
CONTAINER = "jobtide-kafka"
HOME = Path(__file__).resolve().parent.parent / ".kafka"
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>jobtide</groupId><artifactId>download</artifactId><version>1</version><dependencies>
<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>
</dependencies></project>"""


class Unavailable(Exception):
    pass


def docker_runs():
    return bool(shutil.which("docker")) and subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def jars():
    return maven_jars("org.apache.kafka", "kafka_2.13", VERSION)


def maven_jars(group, artifact, version):
    """Returns a folder with the artifact and all that it depends on."""
    folder = HOME / f"{artifact}-{version}"
    if not shutil.which("java") or not (folder.exists() or shutil.which("mvn")):
        raise Unavailable("Kafka needs a Docker engine, or Java 17 or later and Maven")
    if not folder.exists():
        draft = HOME / "download"
        draft.mkdir(parents=True, exist_ok=True)
        (draft / "pom.xml").write_text(POM.format(group, artifact, version))
        fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        if (done := subprocess.run(fetch, cwd=draft, capture_output=True, text=True)).returncode:
            raise Unavailable(f"Maven could not fetch {artifact}: {done.stdout[-500:]}")
        (draft / "jars").rename(folder)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port):
    """Whether a broker replies to an ApiVersions request; an open port alone proves little behind Docker."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=2) as connection:
            connection.sendall(bytes.fromhex("0000000a 0012 0000 00000001 0000"))
            return bool(connection.recv(4))
    except OSError:
        return False


def wait_until_ready(port, is_alive):
    deadline = time.monotonic() + 120
    while not answers(port):
        if not is_alive() or time.monotonic() > deadline:
            raise RuntimeError("Kafka did not start: see its log")
        time.sleep(0.2)


class JarBroker:
    """Message size limits are left at their defaults."""

    def __init__(self, folder, port=None, listeners=(), settings=None, cluster_id=None):
        self._cluster_id = cluster_id or os.urandom(11).hex()[:21] + "A"
        self.folder, self.port, self.process = Path(folder), port or free_port(), None
        self.bootstrap = f"127.0.0.1:{self.port}"
        controller, served = f"127.0.0.1:{free_port()}", ",".join([f"PLAINTEXT://{self.bootstrap}", *listeners])
        self._settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
            "listeners": f"{served},CONTROLLER://{controller}",
            "advertised.listeners": served,
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            **(settings or {}),
        }

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        properties = self.folder / "server.properties"
        properties.write_text("".join(f"{key}={value}\n" for key, value in self._settings.items()))
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{jars()}/*"]
        with (self.folder / "kafka.log").open("a") as log:
            if not (self.folder / "data").exists():
                formatting = ["kafka.tools.StorageTool", "format", "-c", properties, "-t", self._cluster_id]
                if subprocess.run([*java, *formatting], stdout=log, stderr=log).returncode:
                    raise RuntimeError(f"Kafka could not be set up (it needs Java 17 or later): see {log.name}")
            self.process = subprocess.Popen(
                [*java, "kafka.Kafka", properties],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until_ready(self.port, lambda: self.process.poll() is None)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()


def start_registry(folder, port):
    """Apicurio's schema registry, in memory. Its Confluent API is at /apis/ccompat/v6."""
    home = HOME / f"registry-{REGISTRY_VERSION}"
    if not shutil.which("java") or not (home.exists() or shutil.which("mvn")):
        raise Unavailable("the schema registry needs Java and Maven")
    if not home.exists():
        HOME.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as draft:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{REGISTRY_VERSION}:tar.gz:all"
            fetch = ["mvn", "-q", "-B", "dependency:copy", artifact, "-DoutputDirectory=."]
            if (done := subprocess.run(fetch, cwd=draft, capture_output=True, text=True)).returncode:
                raise Unavailable(f"Maven could not fetch the schema registry: {done.stdout[-500:]}")
            shutil.unpack_archive(next(Path(draft).glob("*.tar.gz")), Path(draft) / "app", filter="data")
            (Path(draft) / "app").rename(home)
    options = ["-Xmx400m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with (Path(folder) / "registry.log").open("a") as log:
        return subprocess.Popen(["java", *options, "-jar", next(home.glob("*-runner.jar"))], stdout=log, stderr=log)


def container_environment(port):
    """The image's defaults would advertise its inner port."""
    return {
        "KAFKA_NODE_ID": "1",
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_LISTENERS": "PLAINTEXT://:9092,INNER://:9094,CONTROLLER://:9093",
        "KAFKA_ADVERTISED_LISTENERS": f"PLAINTEXT://127.0.0.1:{port},INNER://localhost:9094",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "PLAINTEXT:PLAINTEXT,INNER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "KAFKA_INTER_BROKER_LISTENER_NAME": "INNER",
        "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": "1@localhost:9093",
        "KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    }


def start(port=9092):
    if answers(port):
        print(f"a broker already answers on 127.0.0.1:{port}")
        return
    if docker_runs():
        options = [f"--env={name}={value}" for name, value in container_environment(port).items()]
        options += ["--detach", "--rm", f"--name={CONTAINER}", f"--publish=127.0.0.1:{port}:9092"]
        subprocess.run(["docker", "run", *options, IMAGE], check=True)
        wait_until_ready(port, lambda: True)
    else:
        (HOME / "pid").write_text(str(JarBroker(HOME / "broker", port).start().process.pid))
    print(f"Kafka {VERSION} is ready on 127.0.0.1:{port}")


def stop():
    if docker_runs():
        subprocess.run(["docker", "stop", CONTAINER], capture_output=True)
    if (HOME / "pid").exists():
        pid = (HOME / "pid").read_text()

        def is_ours():  # pids are reused
            return str(HOME) in subprocess.run(["ps", "-ww", "-o", "args=", pid], capture_output=True, text=True).stdout

        if is_ours():
            os.kill(int(pid), signal.SIGTERM)
        while is_ours():
            time.sleep(0.2)
        (HOME / "pid").unlink()


if __name__ == "__main__":
    if sys.argv[1:] not in (["start"], ["stop"]):
        sys.exit("usage: python scripts/kafka.py start | stop")
    try:
        start() if sys.argv[1] == "start" else stop()
    except (Unavailable, RuntimeError) as error:
        sys.exit(str(error))
