"""Turns HTML into Markdown for searching: headings, lists, tables and code stay, and addresses go."""

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_PERMALINKS = {"¶", "#", "§", "🔗", "\uf0c1", ""}


def parsed(html: str) -> BeautifulSoup:
    # lxml closes the tags that HTML lets an author leave open, which Python's own parser would nest.
    return BeautifulSoup(html, "lxml")


def markdown_of(content: Tag) -> str:
    for link in content.select(":is(h1, h2, h3, h4, h5, h6, dt) a[href^='#']"):
        if link.get_text().strip(" \u200b") in _PERMALINKS:
            link.extract()
    for image in content.find_all("img"):
        image.replace_with(f" {image.get('alt') or ''} ")
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        strip=["a", "b", "strong", "i", "em", "video"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return str(converter.convert_soup(content))
