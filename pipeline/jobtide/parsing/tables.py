"""The tables of a web page, as text."""

import re
from collections import Counter

from selectolax.lexbor import LexborHTMLParser

Row = list[str]
MAX_TAGS = 3_000_000
MAX_UNCLOSED = 5000  # the parser's time grows with the square of the depth
_NEVER_NESTED = "area br col dd dt hr img input li link meta option p td th tr wbr"  # these need no closing tag


def read_page(html: str) -> tuple[str, list[list[Row]]]:
    """Returns the page's visible text, and the rows of each table."""
    if html.count("<") > MAX_TAGS or html.count("<table") > 1000 or _unclosed(html) > MAX_UNCLOSED:
        raise ValueError("the page is larger or nested deeper than any report")
    page = LexborHTMLParser(html)
    page.strip_tags(["script", "style"])
    tables = [
        [[cell.text().strip() for cell in row.iter() if cell.tag in ("td", "th")] for row in table.css("tr")]
        for table in page.css("table")
    ]
    return page.root.text(separator="\n") if page.root else "", tables


def _unclosed(html: str) -> int:
    opened, closed = (Counter(re.findall(rf"{start}([a-z]\w*)", html.lower())) for start in ("<", "</"))
    return sum(count for name, count in (opened - closed).items() if name not in _NEVER_NESTED.split())
