"""Text as it sounds, so that "$347" and "three hundred and forty-seven dollars" are the same.

text2num turns number words into digits. Whisper's normaliser is no use for codes: it drops their
leading zeros, and an area code in brackets.
"""

from __future__ import annotations

import re
import unicodedata

from text_to_num import alpha2digit

_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\bdouble (\d)\b": r"\1 \1",
        r"\btriple (\d)\b": r"\1 \1 \1",
        r"\b(double|oh)[ -]oh\b(?=[ -]\d)|(?<=\d[ -])(double|oh)[ -]oh\b": "0 0",
        r"(?<=\d[ -])oh?\b(?!.?clock)|\boh?(?=[ -]\d[ ,-]*\d)": "0",
        r"(?<=\d),(?=\d{3}\b)|(?<=\d)[.:]00\b|(?<=\d)(st|nd|rd|th)\b": "",
        r"(?<=\d) (dollar|pound|euro)s?,? (and )?(\d)( cents?| pence)\b": r".0\3",
        r"(?<=\d) (dollar|pound|euro)s?,? (and )?(\d\d)( cents?| pence)\b": r".\3",
        r"@": " at ",
        r"\+(?=[a-z])": " plus ",
        r"(?<=[a-z\d]{2})\.(?=[a-z]{2})": " dot ",
    }.items()
]
_NUMBER = r"\d+(?:(?:[\s,:/()‐-–-]+|\.)\d+)*"
# Said after a number, but written as a sign or not at all.
_UNIT = r"(?: (?:dollars?|pounds?|euros?|percent|o.?clock)\b)?"
_WORD = re.compile(rf"({_NUMBER}){_UNIT}|([^\W\d_]+)")
_LIST_COMMA = re.compile(r"(?<=\d{3}),|,\s*(?=\d{3})")  # as in "March 3, 1988"


def _in_digits(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    text = alpha2digit(re.sub(r"(?<=[a-z])[-‐](?=[a-z])", " ", text), "en", threshold=0)
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text


def _digits(number: str) -> str:
    return re.sub(r"\D", "", number)


def words_of(text: str) -> list[str]:
    """A number is one word of digits, however it was grouped or spelt."""
    return [word or _digits(number) for number, word in _WORD.findall(_in_digits(text))]


def numbers_of(text: str) -> list[str]:
    return [word for word in words_of(text) if word.isdecimal()]


def number_groups(text: str) -> list[list[str]]:
    """Each number in the groups that it is written in, as 415, 555 and 0196 for a phone number."""
    runs = re.findall(_NUMBER, _in_digits(text))
    return [re.findall(r"\d+", number) for run in runs for number in _LIST_COMMA.split(run)]
