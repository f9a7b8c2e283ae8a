import shutil
import subprocess
import uuid

import pytest
from hypothesis import HealthCheck, settings

from jobtide.lake import commits
from jobtide_connectors.broker import Broker
from scripts import kafka as brokers
from tests.support.kit import ROOT, Site, unavailable
from tests.support.prometheus import Prometheus
from tests.support.receivers import Webhook

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_other_readers(monkeypatch):
    """A commit in this process need not pause for other programs, unless a test undoes this."""
    monkeypatch.setattr(commits, "SETTLE", 0)


@pytest.fixture
def new_site(tmp_path):
    sites = []

    def make():
        sites.append(Site(tmp_path / f"site{len(sites)}"))
        return sites[-1]

    yield make
    for site in sites:
        site.close()


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def webhook():
    with Webhook() as receiver:
        yield receiver


@pytest.fixture
def prometheus(tmp_path):
    yield (server := Prometheus(tmp_path / "prometheus"))
    server.stop()


@pytest.fixture(scope="session")
def samples():
    """Other people's files, which are not ours to distribute."""
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the third-party samples are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def bootstrap(tmp_path_factory):
    """A real broker with default limits."""
    if brokers.docker_runs():
        from testcontainers.core.container import DockerContainer

        port = brokers.free_port()
        container = DockerContainer(brokers.IMAGE).with_bind_ports(9092, ("127.0.0.1", port))
        for name, value in brokers.container_environment(port).items():
            container.with_env(name, value)
        with container:
            brokers.wait_until_ready(port, lambda: True)
            yield f"127.0.0.1:{port}"
    else:
        broker = start_broker(tmp_path_factory.mktemp("kafka"))
        yield broker.bootstrap
        broker.stop()


@pytest.fixture
def own_broker(tmp_path):
    """Starts brokers that a test may configure, kill and restart."""
    started = []
    yield lambda **how: started.append(start_broker(tmp_path / f"kafka{len(started)}", **how)) or started[-1]
    for broker in started:
        broker.stop()


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def broker(bootstrap, prefix):
    return Broker(bootstrap, prefix)


@pytest.fixture
def kafka(bootstrap, prefix):
    """The [kafka] section of a config, with topics of its own."""
    return f'[kafka]\nbootstrap = "{bootstrap}"\nprefix = "{prefix}"\npartitions = 2\n'


def start_broker(folder, **how):
    try:
        return brokers.JarBroker(folder, **how).start()
    except brokers.Unavailable as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and its key."""
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-out", "cert.pem", "-keyout", "key.pem"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "cert.pem", folder / "key.pem"
