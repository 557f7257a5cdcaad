"""Prints a command's findings in the format that was asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from ihbench_async.report.document import Block
from ihbench_async.report.markup import as_json, latex, markdown
from ihbench_async.report.terminal import print_blocks


@dataclass(frozen=True)
class Findings:
    data: dict[str, Any]  # for programs
    blocks: list[Block]  # for people


def print_findings(
    findings: Findings, format: Literal["table", "json", "markdown", "latex"]
) -> None:
    if format == "table":
        print_blocks(findings.blocks)
    elif format == "json":
        print(as_json(findings.data))
    else:
        print((markdown if format == "markdown" else latex)(findings.blocks))
