"""Shows that a schema check takes time in proportion to its input.

Run `python benchmarks/schemas.py`. Each input is timed at a quarter of its size and in full,
so a growth near 4 is linear, and one near 16 is quadratic.
"""

import time
from collections.abc import Callable
from functools import partial

from onceward_contracts.problem import OncewardError
from onceward_contracts.schema import EntityType, Field, Schema, Section

SECTION_CHARS = 1_000_000
KEYS = 1_000
NOTES = Schema({"note": EntityType(sections={"body": Section(catch_all=True)})})
NOTE = {"type": "note", "id": "n1", "title": "Benchmark"}
PROSE = "The depot opens at six, and the first van leaves once it is loaded. " * 4

# Each body is an opening, then one piece repeated.
BODIES = {
    "prose, lists and code": ("", f"### Part\n\n{PROSE}\n\n- one\n- two\n\n```\ncode\n```\n\n"),
    "one long line": ("", "*a [b]("),
    "one-letter lines": ("", "a\n"),
    "empty list items": ("", "-\n"),
    "lists 8 deep": ("", "- " * 8 + "a\n"),
    "one quote 8 deep": ("> " * 8, "a\n"),
    "quotes run together": ("", "> ### a\nb\n"),
    "endless nesting": ("", "> "),
    "undeclared headings": ("", "## a\nb\n"),
    "unclosed fence": ("````\n", "```\n"),
    "unclosed tag": ("<a", "\xa0b=c d"),
    "unclosed link title": ('[a]: b "', "c\n"),
}


def section_check(opening: str, piece: str, chars: int) -> Callable[[], object]:
    return partial(NOTES.create.check, NOTE | {"sections": {"body": opening + piece * (chars // len(piece))}})


def wide_schema(keys: int) -> Schema:
    names = [f"key_{number}" for number in range(keys)]
    sections, metadata = dict.fromkeys(names, Section()), dict.fromkeys(names, Field("number"))
    return Schema({"note": EntityType(sections=sections, metadata=metadata)})


def every_key_check(member: str, keys: int) -> Callable[[], object]:
    given = {f"key_{number}": "12" for number in range(keys)}
    return partial(wide_schema(keys).create.check, NOTE | {member: given})


def misspelt_key_check(keys: int) -> Callable[[], object]:
    return partial(wide_schema(keys).create.check, NOTE | {"metadata": {"kye_12": "12"}})


def measure(run: Callable[[], object]) -> tuple[float, str]:
    """The least CPU time of up to five runs, fewer if they are slow, and the verdict."""
    seconds: list[float] = []
    verdict = "accepted"
    while len(seconds) < 5 and sum(seconds) < 0.5:
        started = time.process_time()
        try:
            run()
        except OncewardError as error:
            verdict = error.code
        seconds.append(time.process_time() - started)
    return min(seconds), verdict


def report(name: str, prepare: Callable[[int], Callable[[], object]], size: int) -> None:
    quarter, _ = measure(prepare(size // 4))
    full, verdict = measure(prepare(size))
    print(f"{name:<34}{quarter * 1e3:>11.1f}{full * 1e3:>10.1f}{full / quarter:>8.1f}  {verdict}", flush=True)


def main() -> None:
    print(f"{'input':<34}{'quarter ms':>11}{'full ms':>10}{'growth':>8}  verdict")
    report("1,000 keys: declaring", lambda keys: partial(wide_schema, keys), KEYS)
    report("1,000 keys: every field", partial(every_key_check, "metadata"), KEYS)
    report("1,000 keys: every section", partial(every_key_check, "sections"), KEYS)
    report("1,000 keys: one misspelt", misspelt_key_check, KEYS)
    for name, (opening, piece) in BODIES.items():
        report(f"1 MB: {name}", partial(section_check, opening, piece), SECTION_CHARS)


if __name__ == "__main__":
    main()
