"""Asks a CommonMark parser where a text's headings are, in time proportional to the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from markdown_it import MarkdownIt, helpers
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from .text import trim_body

# At 20 levels markdown-it silently skips what follows. A quote adds one level and a list two.
_LEVELS_MAX = 17
_QUOTE_PASSES_MAX = 8
# Stands for the next section's heading: if the parser misses this one, it would miss that one.
_PROBE = "\n\n## probe\n"
_HTML_OPENER = re.compile(r"<!--|<\?|<!\[CDATA\[|<!?[A-Za-z]{1,20}")


class LeftOpen(Exception):
    """The text ends inside a block. The argument is what opened it."""


class TooIntricate(Exception):
    """The parser cannot be trusted to finish the text, or not soon. The argument says why."""


@dataclass(frozen=True)
class Heading:
    level: int
    text: str
    nested: bool
    """Whether it is inside a list or a block quote."""
    lines: range

    def __str__(self) -> str:
        return f"{'#' * self.level} {self.text}".rstrip()


def headings(text: str) -> list[Heading]:
    """The level-1 and level-2 headings of `text`, whose line ends must be LF."""
    tokens = _PARSER.parse(text + _PROBE, {"quote_chars_left": _QUOTE_PASSES_MAX * (len(text) + 1)})
    if tokens[-1].type != "heading_close":
        raise LeftOpen(_opener(tokens[-1]))
    return [
        Heading(int(token.tag[1]), tokens[index + 1].content, token.level > 0, range(*token.map))
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.tag in ("h1", "h2") and token.map
    ][:-1]


def bodies_under(lines: list[str], found: list[Heading]) -> Iterator[tuple[Heading, str]]:
    """Each heading, with the text between it and the next of `found`."""
    for index, heading in enumerate(found, start=1):
        end = found[index].lines.start if index < len(found) else len(lines)
        yield heading, trim_body("\n".join(lines[heading.lines.stop : end]))


def heading_line(level: int, text: str) -> str:
    # CommonMark drops a closing run of '#', so a text that ends in one gets another to drop.
    return f"{'#' * level} {text}{' #' if text.endswith('#') else ''}"


def _opener(block: Token) -> str:
    html = _HTML_OPENER.search(block.content) if block.type == "html_block" else None
    return html.group() if html else block.markup


def _watch_effort(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """A block rule that matches nothing, and stops the parse when it goes too deep or too long."""
    if state.level > _LEVELS_MAX:
        raise TooIntricate("its lists and block quotes nest too deeply. Flatten them.")
    last = state.tokens[-1] if state.tokens else None
    if last and last.type == "blockquote_open" and not last.meta:
        last.meta["charged"] = True  # A link definition adds no token, so this one can be seen again.
        # A quote is scanned to the next blank line, even if it ends sooner. Many quotes with no
        # blank line between them would take quadratic time.
        state.env["quote_chars_left"] -= state.eMarks[end_line - 1] - state.bMarks[start_line]
        if state.env["quote_chars_left"] < 0:
            raise TooIntricate("its block quotes nest or run together. Put a blank line after each.")
    return False


def _skim_link_title(*arguments: Any) -> Any:
    """markdown-it copies a link title once for each of its lines. Only where it ends matters here."""
    title = helpers.parseLinkTitle(*arguments)
    title.str = title.str[:1]
    return title


def _block_parser() -> MarkdownIt:
    # Inline markup cannot move a heading, and parsing it would be most of the work.
    parser = MarkdownIt("commonmark").disable(["inline", "text_join"])
    parser.block.ruler.before("code", "watch_effort", _watch_effort)
    parser.helpers = SimpleNamespace(  # type: ignore[assignment]
        parseLinkDestination=helpers.parseLinkDestination, parseLinkTitle=_skim_link_title
    )
    return parser


_PARSER = _block_parser()
