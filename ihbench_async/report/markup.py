"""Markdown, LaTeX, CSV and JSON. Text from outside stays text in each."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

import orjson

from ihbench_async.files.text import one_line, printable
from ihbench_async.report.document import Block, Bullets, Grid, Heading, Note

_MARKDOWN_ACTIVE = re.compile(
    r"[\\`*~|$#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # inside a word, an underscore is only an underscore
    r"|\](?=[(\[:])"
    r"|^[-+]|(?<=^\d)[.)](?= )"
)
_MARKDOWN_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"})
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join("\n".join(_markdown_lines(block)) for block in blocks)


def _md(text: str) -> str:
    plain = one_line(text).strip()
    if re.fullmatch(r"[-+\d.,\[\] ]*", plain):
        return plain
    return _MARKDOWN_ACTIVE.sub(r"\\\g<0>", plain).translate(_MARKDOWN_ENTITIES)


def _markdown_lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(text):
            yield f"### {_md(text)}"
        case Note(text, tone):
            yield f"**{_md(text)}**" if tone == "warning" else _md(text)
        case Bullets(items):
            yield from (f"- {_md(item)}" for item in items)
        case Grid(headings, sections):
            yield f"| {' | '.join(map(_md, headings))} |"
            yield "|:--|" + "--:|" * (len(headings) - 1)
            yield from (f"| {' | '.join(map(_md, row))} |" for rows in sections for row in rows)


def latex(blocks: Iterable[Block]) -> str:
    body = "\n\n".join("\n".join(_latex_lines(block)) for block in blocks)
    return f"% Needs \\usepackage{{booktabs}}\n{body}"


def _tex(text: str) -> str:
    escaped = one_line(text).strip().translate(_LATEX)
    # After \\ or \item, these would be read as an option.
    return "{}" + escaped if escaped.startswith(("[", "*")) else escaped


def _latex_lines(block: Block) -> Iterator[str]:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_tex, cells)) + r" \\"

    match block:
        case Heading(text):
            yield rf"\subsection*{{{_tex(text)}}}"
        case Note(text, tone):
            yield rf"\textbf{{{_tex(text)}}}" if tone == "warning" else _tex(text)
        case Bullets(items):
            yield from (r"\begin{itemize}", *(rf"\item {_tex(i)}" for i in items), r"\end{itemize}")
        case Grid(headings, sections):
            yield rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}"
            yield from (r"\toprule", row(headings))
            for rows in filter(None, sections):
                yield from (r"\midrule", *map(row, rows))
            yield from (r"\bottomrule", r"\end{tabular}")


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = printable(re.sub(r"\r\n?", "\n", value))
    # A spreadsheet would run these as formulas.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_json(value: object) -> str:
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    # JSON escapes only the first 32 control characters by itself.
    return re.sub(r"[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)
