"""The config's [kafka] section."""

import re
import ssl
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from jobtide.config.section import Duration, Located, Section
from jobtide_connectors.errors import UsageError
from jobtide_connectors.secret import Secret

if TYPE_CHECKING:
    from jobtide_connectors.broker import Broker

_ONLY_FOR = dict.fromkeys(("token_file", "token_env", "token_url", "token_scope"), "OAUTHBEARER")
_ONLY_FOR |= dict.fromkeys(("kerberos_service", "kerberos_host"), "GSSAPI")


class Kafka(Section):
    bootstrap: Annotated[str, Field(pattern=r"^[^\s,/@]+:\d+(,[^\s,/@]+:\d+)*$")] = "127.0.0.1:9092"
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "jobtide"
    partitions: Annotated[int, Field(ge=1)] = 12
    replication: Annotated[int, Field(ge=1)] | None = None
    stall_after: Duration = 300
    tls: bool = False
    ca_file: Located | None = None
    cert_file: Located | None = None
    key_file: Located | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"] | None = None
    username: str | None = None
    password_file: Located | None = None
    password_env: str | None = None
    token_file: Located | None = None
    token_env: str | None = None
    token_url: Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")] | None = None
    token_scope: str | None = None
    kerberos_service: str = "kafka"
    kerberos_host: str | None = None
    schema_registry: str | None = None
    schema_registry_auth_file: Located | None = None
    schema_registry_auth_env: str | None = None

    @model_validator(mode="after")
    def _has_complete_credentials(self) -> Self:
        for key in sorted(self.model_fields_set & _ONLY_FOR.keys()):
            if self.sasl_mechanism != _ONLY_FOR[key]:
                raise ValueError(f'{key} applies only to sasl_mechanism = "{_ONLY_FOR[key]}"')
        login = {bool(self.username), bool(self.password_file or self.password_env)}
        if self.sasl_mechanism == "OAUTHBEARER":
            if bool(self.token_file or self.token_env) == bool(self.token_url) or login != {bool(self.token_url)}:
                raise ValueError(
                    "OAUTHBEARER needs either token_file or token_env, or token_url with the client's id as username"
                    " and its secret in password_file or password_env"
                )
        elif self.sasl_mechanism == "GSSAPI":
            if any(login):
                raise ValueError("GSSAPI takes no username or password: set KRB5_CLIENT_KTNAME to a keytab")
        elif login != {bool(self.sasl_mechanism)}:
            raise ValueError("SASL needs sasl_mechanism, username, and password_file or password_env")
        if self.schema_registry is not None and not re.fullmatch(
            r"https?://[^\s/@?#]+(/[^\s?#]*)?", self.schema_registry
        ):
            raise ValueError("schema_registry must be an http(s) URL; credentials go in schema_registry_auth_file")
        return self

    def broker(self) -> "Broker":
        from jobtide_connectors.broker import Broker, Registry
        from jobtide_connectors.oauth import ClientCredentials, StoredToken

        context = None
        if self.tls or self.ca_file or self.cert_file:
            try:
                context = ssl.create_default_context(cafile=self.ca_file)
                if self.cert_file:
                    context.load_cert_chain(self.cert_file, self.key_file)
            except OSError as error:
                raise UsageError(f"kafka: cannot load ca_file, cert_file or key_file: {error}") from error
        password = Secret(self.password_file, self.password_env)
        auth = Secret(self.schema_registry_auth_file, self.schema_registry_auth_env)
        registry = Registry(self.schema_registry.rstrip("/"), auth) if self.schema_registry else None
        login: dict[str, object] = {}
        if self.sasl_mechanism == "GSSAPI":
            if not find_spec("gssapi"):
                raise UsageError("GSSAPI needs an extra: pip install 'jobtide[kerberos]'")
            login = {
                "sasl_kerberos_service_name": self.kerberos_service,
                "sasl_kerberos_domain_name": self.kerberos_host,
            }
        elif self.token_url:
            tokens = ClientCredentials(self.token_url, self.username or "", password, self.token_scope, self.ca_file)
            login = {"sasl_oauth_token_provider": tokens}
        elif self.sasl_mechanism == "OAUTHBEARER":
            login = {"sasl_oauth_token_provider": StoredToken(Secret(self.token_file, self.token_env))}
        mechanism = self.sasl_mechanism
        return Broker(self.bootstrap, self.prefix, context, mechanism, self.username, password, registry, login)
