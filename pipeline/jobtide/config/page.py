"""The config's [page] section."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, IPvAnyNetwork, model_validator

from jobtide.config.section import Name, Section
from jobtide.model.conditions import listed

Names = Annotated[list[Name], BeforeValidator(listed)]


class Page(Section):
    prefix: Annotated[
        str, BeforeValidator(lambda text: f"/{str(text).strip('/')}".rstrip("/")), Field(pattern=r"^(/[\w.~-]+)*$")
    ] = ""
    hosts: Names = []
    proxy: Annotated[list[IPvAnyNetwork], BeforeValidator(listed)] = []
    user_header: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    user_suffix: str = ""
    admins: Names = []
    managers: dict[Name, Names] = {}  # by account

    @model_validator(mode="after")
    def _names_a_proxy(self) -> Self:
        """Half a login would show everything to everyone, while the config seems to say otherwise."""
        if self.model_fields_set - {"prefix", "hosts"} and not (self.proxy and self.user_header):
            raise ValueError("a login needs both `proxy`, the proxy's address, and `user_header`")
        if any(not network.prefixlen for network in self.proxy):
            raise ValueError("proxy: anyone could then claim to be any user; name the proxy's own address")
        return self
