"""JUnit XML, which CI services show as a list of tests."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

from ihbench_async.files.text import one_line, printable

# `failure` is a score that is too low, and `error` is one that can't be told.
Outcome = Literal["passed", "failure", "error", "skipped"]


@dataclass(frozen=True)
class Case:
    name: str
    outcome: Outcome
    message: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    cases: Sequence[Case]
    output: str


def junit(suites: Sequence[Suite]) -> str:
    root = ElementTree.Element("testsuites", _counts(c for each in suites for c in each.cases))
    for suite in suites:
        name = one_line(suite.name)
        element = ElementTree.SubElement(root, "testsuite", _counts(suite.cases), name=name)
        element.extend(_case(case, name) for case in suite.cases)
        ElementTree.SubElement(element, "system-out").text = printable(suite.output)
    ElementTree.indent(root)
    text = re.sub("[\ufffe\uffff]", "\ufffd", ElementTree.tostring(root, encoding="unicode"))
    # In ASCII, it stays valid whatever encoding a shell writes it in.
    return '<?xml version="1.0"?>\n' + text.encode("ascii", "xmlcharrefreplace").decode()


def _counts(cases: Iterable[Case]) -> dict[str, str]:
    found = Counter(case.outcome for case in cases)
    return {
        "tests": str(found.total()),
        "failures": str(found["failure"]),
        "errors": str(found["error"]),
        "skipped": str(found["skipped"]),
    }


def _case(case: Case, suite: str) -> ElementTree.Element:
    element = ElementTree.Element("testcase", classname=suite, name=one_line(case.name))
    if case.outcome == "passed":
        inner = ElementTree.SubElement(element, "system-out")
    else:
        inner = ElementTree.SubElement(element, case.outcome, message=one_line(case.message))
    inner.text = "\n".join(map(one_line, (case.message, *case.details)))
    return element
