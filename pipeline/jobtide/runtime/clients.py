"""The HTTP client of a source."""

from jobtide.config.settings import Source
from jobtide_connectors.http import Client
from jobtide_connectors.secret import Secret


def client_for(source: Source) -> Client:
    token = Secret(source.token_file, source.token_env)
    return Client(token, source.ca_file, source.timeout, Secret(source.headers_file))
