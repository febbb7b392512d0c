"""Finding a value in a text that may have encoded or escaped it.

Encodings change all of a value, so each is listed as a spelling. Escapes differ from one library to the next and come
in layers, as in the repr of the JSON of a URL, so they are taken out of the text instead.
"""

import base64
import html
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from datetime import date, time
from uuid import UUID

Span = tuple[int, int]

# Anything shorter turns up by chance, so it counts only where it is not part of a longer word or number.
SHORTEST = 4
# A piece of a value that is this long gives it away, like the token in "Bearer ..." or a line of a private key.
_TELLING = 16
# Errors cut long values short, so the start of one is also looked for piece by piece.
_LONG, _PIECE, _START = 100, 32, 4096
_LAYERS = 3
_URL_SAFE = str.maketrans("+/", "-_")
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def spellings(value: object) -> set[str]:
    text = str(value)
    if not text.strip():
        return set()
    data = text.encode(errors="backslashreplace")
    # Escaped bytes read back as Latin-1, and a form's spaces as plus signs.
    forms = {form for one in (text, data.decode("latin-1")) for form in (one, one.replace(" ", "+"))}
    forms |= {text.replace("'", "''"), text.replace('"', '""'), text.replace("'", "'\"'\"'")}
    encoded = {text.strip(), *_in_base64(data), *_pieces(text)}
    if not text.isascii():
        # As Basic authentication often has it.
        encoded.update(_in_base64(text.encode("latin-1", "replace")))
    if len(text) >= SHORTEST:
        encoded |= {data.hex(), data.hex().upper()}
    if len(text) >= 2 * SHORTEST:
        encoded |= {text.lower(), text.upper()}
    if isinstance(value, date | time):
        encoded |= {repr(value), value.isoformat()}
    elif isinstance(value, UUID):
        encoded.add(value.hex)
    return forms | {form for form in encoded if len(form) >= SHORTEST}


def _in_base64(data: bytes) -> Iterator[str]:
    """It depends on how many bytes come before, such as a user's name, and its last letter on what follows."""
    for before in range(3):
        whole = base64.b64encode(bytes(before) + data).decode()
        first, last = (before * 8 + 5) // 6, (before + len(data)) * 8 // 6
        for form in (whole[first:], whole[first:].rstrip("="), whole[first:last]):
            yield from (form, form.translate(_URL_SAFE))


def _pieces(text: str) -> Iterator[str]:
    start = text[:_START]
    yield from (word for word in start.split() if len(word) >= _TELLING)
    if len(text) > _LONG:
        yield from (start[at : at + _PIECE] for at in range(0, len(start) - _PIECE + 1, _PIECE // 2))


def _unbackslash(match: re.Match[str]) -> str:
    if match[1]:
        return bytes.fromhex(match[1] + match[2]).decode("utf-16-be")
    return chr(int(match[3][1:], 16)) if match[3] else _CONTROLS.get(match[4], match[4])


# A pair of surrogates, a character by its number, or any other.
_BACKSLASHED = r"\\(?:u((?i:d[89ab]#{2}))\\u((?i:d[c-f]#{2}))|(x#{2}|u#{4}|U000#{5})|(.))"
_ESCAPES: tuple[tuple[re.Pattern[str], Callable[[re.Match[str]], str]], ...] = (
    (re.compile("%([0-9a-fA-F]{2})"), lambda match: chr(int(match[1], 16))),
    (re.compile(_BACKSLASHED.replace("#", "[0-9a-fA-F]"), re.DOTALL), _unbackslash),
    (re.compile(r"&#?\w{1,8};", re.ASCII), lambda match: html.unescape(match[0])),
)


def find(text: str, wanted: Collection[str], layers: int = _LAYERS) -> Iterator[Span]:
    """Where any of these spellings stands in the text, under whatever escapes. The spans may overlap."""
    for spelling in wanted:
        start = text.find(spelling)
        while start >= 0:
            end = start + len(spelling)
            if len(spelling) >= SHORTEST or not (_runs_on(text, start) or _runs_on(text, end)):
                yield start, end
            start = text.find(spelling, end)
    for pattern, unescape in _ESCAPES if layers and wanted else ():
        if pattern.search(text):
            plain, place_of = _unescaped(text, pattern, unescape)
            yield from ((place_of(start), place_of(end)) for start, end in find(plain, wanted, layers - 1))


def _runs_on(text: str, place: int) -> bool:
    pair = text[place - 1 : place + 1] if 0 < place < len(text) else ""
    return pair.isdigit() or pair.isalpha()


def _unescaped(
    text: str, pattern: re.Pattern[str], unescape: Callable[[re.Match[str]], str]
) -> tuple[str, Callable[[int], int]]:
    """The text less one layer of escapes, and the way back from a place in that to one in the text."""
    ends, shifts = [0], [0]

    def replace(match: re.Match[str]) -> str:
        plain = unescape(match)
        shifts.append(shifts[-1] + len(match[0]) - len(plain))
        ends.append(match.end() - shifts[-1])
        return plain

    return pattern.sub(replace, text), lambda place: place + shifts[bisect_right(ends, place) - 1]
