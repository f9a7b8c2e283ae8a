"""Who is looking at the page, and whose jobs they may see."""

from collections.abc import Sequence
from dataclasses import dataclass

from jobtide.config.page import Page
from jobtide.core.privacy import pseudonym
from jobtide.model.forgotten import is_pseudonym
from jobtide.queries.accounts import Tree
from jobtide.queries.scope import among_accounts, literal
from jobtide.web.peers import plain_address


class Refused(Exception):
    """The request has no login that can be believed."""


@dataclass(frozen=True)
class Viewer:
    name: str | None = None  # None if the site has no login
    sees_all: bool = True
    accounts: Sequence[str] = ()  # that they manage

    def condition(self, tree: Tree, key: bytes | None) -> str | None:
        """Returns SQL on `cluster`, `user_name` and `account` for what they may see, or None for everything."""
        if self.sees_all:
            return None
        managed = [among_accounts(tree.below(self.accounts))] if self.accounts else []
        own = pseudonym(self.name or "", key) if key else self.name
        return f"({' OR '.join([f'user_name = {literal(own)}', *managed])})"


def identify(page: Page, peer: str | None, names: Sequence[str]) -> Viewer:
    """`peer` is the address that the request came from, and `names` are the values of its user header."""
    if not page.proxy:
        return Viewer()
    address = plain_address(peer) if peer else None
    if not (address and any(address in network for network in page.proxy)):
        raise Refused("Open this page through the site's login proxy.")
    name = names[0].strip().removesuffix(page.user_suffix) if len(names) == 1 else ""
    # A comma means that the proxy added its name to one that the browser sent.
    if not name or "," in name or is_pseudonym(name):
        raise Refused(f"The proxy must send exactly one user name in {page.user_header}.")
    return Viewer(name, name in page.admins, [account for account, names in page.managers.items() if name in names])
