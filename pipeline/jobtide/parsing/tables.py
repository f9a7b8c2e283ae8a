"""The tables of a web page, as text."""

from selectolax.lexbor import LexborHTMLParser

Row = list[str]
MAX_TAGS = 3_000_000


def read_page(html: str) -> tuple[str, list[list[Row]]]:
    """Returns the page's visible text, and the rows of each table."""
    if html.count("<") > MAX_TAGS or html.count("<table") > 1000 or html.count("<div") - html.count("</div") > 1000:
        raise ValueError("the page is larger or nested deeper than any report")
    page = LexborHTMLParser(html)
    page.strip_tags(["script", "style"])
    tables = [
        [[cell.text().strip() for cell in row.iter() if cell.tag in ("td", "th")] for row in table.css("tr")]
        for table in page.css("table")
    ]
    return page.root.text(separator="\n") if page.root else "", tables
