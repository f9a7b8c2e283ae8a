"""Every kind of login, on a real broker, with a real Kerberos server."""

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scripts.kafka import free_port, jars
from tests.conftest import start_broker
from tests.support.kafka import TAIL
from tests.support.kit import jobtide, unavailable
from tests.support.simulation import T0, Attempt, polls

MODULES = "org.apache.kafka.common.security"
KERBEROS = """
[libdefaults]
default_realm = LAB.TEST
dns_lookup_kdc = false
dns_canonicalize_hostname = false
rdns = false
qualify_shortname = ""
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = 127.0.0.1:{port}
kdc_tcp_listen = 127.0.0.1:{port}
[realms]
LAB.TEST = {{
kdc = 127.0.0.1:{port}
database_name = {folder}/principals
key_stash_file = {folder}/stash
}}
"""


def token(seconds):
    """An unsigned JWT, which the broker's default validator checks for its subject and its times."""
    parts = {"alg": "none"}, {"sub": "ana", "iat": int(time.time()) - 7200, "exp": int(time.time()) + seconds}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class TokenServer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        is_known = base64.b64decode(self.headers["Authorization"].split()[1]) == b"ana:hunter2"
        self.send_response(200 if is_known and form == b"grant_type=client_credentials&scope=kafka" else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token(3600), "expires_in": 3600}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def kerberos(tmp_path_factory):
    if not shutil.which("krb5kdc", path=(path := f"{os.environ['PATH']}:/usr/sbin")):
        unavailable("a Kerberos server is not installed")
    config = (folder := tmp_path_factory.mktemp("kerberos")) / "krb5.conf"
    config.write_text(KERBEROS.format(port=free_port(), folder=folder))
    env = {"PATH": path, "KRB5_CONFIG": str(config), "KRB5_KDC_PROFILE": str(config)}
    commands = ["kdb5_util create -s -P master"]
    for name, principal in (("broker", "kafka/broker.test"), ("ana", "ana")):
        commands += [f"kadmin.local addprinc -randkey {principal}", f"kadmin.local ktadd -k {name}.keytab {principal}"]
    for command in commands:
        subprocess.run(command.split(), cwd=folder, env=env, check=True, capture_output=True)
    with subprocess.Popen(["krb5kdc", "-n"], env=env, stderr=subprocess.DEVNULL) as server:
        yield folder
        server.terminate()


@pytest.fixture(scope="module")
def ports(tmp_path_factory, certificate, kerberos):
    folder, ports = tmp_path_factory.mktemp("logins"), {name: free_port() for name in ("SASL_SSL", "SSL")}
    (keystore := folder / "keystore.pem").write_text(certificate[1].read_text() + certificate[0].read_text())
    logins = {
        "PLAIN": f'{MODULES}.plain.PlainLoginModule required user_ana="hunter2";',
        "SCRAM-SHA-512": f"{MODULES}.scram.ScramLoginModule required;",
        "OAUTHBEARER": f'{MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
        "GSSAPI": "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true"
        f' keyTab="{kerberos}/broker.keytab" principal="kafka/broker.test@LAB.TEST";',
    }
    settings = {f"listener.name.sasl_ssl.{name.lower()}.sasl.jaas.config": text for name, text in logins.items()}
    settings |= {"sasl.enabled.mechanisms": ",".join(logins), "sasl.kerberos.service.name": "kafka"}
    settings |= {"ssl.keystore.type": "PEM", "ssl.keystore.location": keystore, "ssl.truststore.type": "PEM"}
    settings |= {"ssl.truststore.location": certificate[0], "listener.name.ssl.ssl.client.auth": "required"}
    listeners = [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", f"-Djava.security.krb5.conf={kerberos}/krb5.conf")
        broker = start_broker(folder, listeners=listeners, settings=settings)
    try:
        command = ["java", "-cp", f"{jars()}/*", "kafka.admin.ConfigCommand", "--bootstrap-server", broker.bootstrap]
        command += ["--alter", "--user", "ana", "--add-config", "SCRAM-SHA-512=[password=hunter2]"]
        subprocess.run(command, check=True, capture_output=True)
        with HTTPServer(("127.0.0.1", 0), TokenServer) as tokens:
            threading.Thread(target=tokens.serve_forever, daemon=True).start()
            yield ports | {"tokens": tokens.server_port}
            tokens.shutdown()
    finally:
        broker.stop()


@pytest.mark.long
def test_each_login_works_only_with_the_right_secret(new_site, ports, certificate, kerberos, monkeypatch):
    """It is one test, so that parallel workers do not each start the servers."""
    password, key = 'username = "ana"\npassword_file = "secret"', certificate[1].read_text()
    client = f'{password}\ntoken_url = "http://127.0.0.1:{ports["tokens"]}/token"\ntoken_scope = "kafka"'
    cases = [
        ("PLAIN", password, "hunter2", "hunter2x"),
        ("SCRAM-SHA-512", password, "hunter2", "hunter2x"),
        ("OAUTHBEARER", 'token_file = "secret"', token(3600), token(-3600)),
        ("OAUTHBEARER", client, "hunter2", "hunter2x"),
        ("GSSAPI", 'kerberos_host = "broker.test"', (kerberos / "ana.keytab").read_bytes(), b""),
        (None, f'cert_file = "{certificate[0]}"\nkey_file = "secret"', key, ""),
    ]
    monkeypatch.setenv("KRB5_CONFIG", str(kerberos / "krb5.conf"))
    for number, (mechanism, login, right, wrong) in enumerate(cases):
        kafka = f'[kafka]\nbootstrap = "127.0.0.1:{ports["SASL_SSL" if mechanism else "SSL"]}"\npartitions = 1\n'
        kafka += (
            f'prefix = "case{number}"\nca_file = "{certificate[0]}"\n'
            + f'sasl_mechanism = "{mechanism}"\n' * bool(mechanism)
        )
        site = new_site().configure(TAIL, kafka + login * bool(mechanism))
        monkeypatch.setenv("KRB5_CLIENT_KTNAME", str(site.write("secret", wrong)))
        monkeypatch.setenv("KRB5CCNAME", str(site.folder / "tickets"))
        site.write("spool/a.txt", polls([Attempt(7, T0, T0 + 10, T0 + 100)], 20, 110))
        refused = jobtide("--verbose", "check", "--config", site.config)
        assert refused.status == 1 and "problem" in refused.out and "hunter2" not in refused.out + refused.err, login
        site.configure(TAIL, kafka + login).write("secret", right)
        site.run_until_idle(program=[sys.executable, "-m", "jobtide", "--verbose"])
        assert site.types() == ["job.seen", "job.state_changed"], login
        assert str(right) not in site.log.read_text()
    untrusting = site.configure(TAIL, kafka.replace(f'ca_file = "{certificate[0]}"', "tls = true") + login)
    assert jobtide("check", "--config", untrusting.config).status == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('sasl_mechanism = "OAUTHBEARER"', "needs either token_file"),
        ('sasl_mechanism = "GSSAPI"\nusername = "ana"', "KRB5_CLIENT_KTNAME"),
        ('token_file = "token"', 'only to sasl_mechanism = "OAUTHBEARER"'),
    ],
)
def test_an_incomplete_login_is_refused(site, settings, message):
    assert message in jobtide("check", "--config", site.configure(f"[kafka]\n{settings}").config).err
