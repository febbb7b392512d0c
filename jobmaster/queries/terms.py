"""What people type into a search box, as terms that must all be found."""

import re
from dataclasses import dataclass
from functools import cached_property

from django.db.models import Q
from django.utils.translation import gettext as _

from jobmaster.exceptions import InvalidOption

LONGEST, MOST_TERMS = 500, 40
_TERM = re.compile(r'(?:([\w.-]+)\s*=\s*)?(?:"([^"]*)"|\'([^\']*)\'(?!\w)|(\S+))')
_AS_TYPED = str.maketrans({"\u201c": '"', "\u201d": '"', "\u201e": '"', "\ufeff": None, "\u200b": None})
_PAIR = re.compile(r"([\w.-]+):(.+)")
# These are the same in JSON, and every database can ignore their case.
_PLAIN = re.compile(r"[A-Za-z0-9_.@+-]+")


@dataclass(frozen=True)
class Term:
    text: str
    # What came before an equals sign.
    name: str = ""
    is_quoted: bool = False

    @cached_property
    def pair(self) -> tuple[str, str] | None:
        """The argument that it may stand for, with its value, in lower case."""
        if self.name:
            return self.name.lower(), self.text.lower()
        match = _PAIR.fullmatch(self.text.lower())
        return (match[1], match[2]) if match else None

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Letters may be part of a longer word, as in "TimeoutError", but 151 is not in 1510 or in 0.151."""
        text = f"{self.name}={self.text}" if self.name else self.text
        edge = r"[^\W_]" if text.isdigit() else r"\d"
        before = r"(?<!\w)" if self.name else rf"(?<!{edge})(?<!\d\.)" * text[0].isdigit()
        after = r"(?!\w)" if self.name else rf"(?!{edge}|\.\d)" * text[-1].isdigit()
        return re.compile(before + r"\s+".join(map(re.escape, text.split())) + after, re.IGNORECASE)

    @cached_property
    def clue(self) -> str:
        """A regular expression for any database, which finds at least the texts and the JSON that have this term."""
        value = self.pair[1] if self.pair else self.text
        if runs := [run[0] for run in _PLAIN.finditer(value)]:
            return re.escape(max(runs, key=len))
        return "" if value.isascii() else r"[^ -~]|\\u"

    def may_be_in(self, *columns: str) -> Q:
        return Q(*((f"{column}__iregex", self.clue) for column in columns), _connector=Q.OR)


def parse(search: str) -> list[Term]:
    """Words, "phrases in quotes" and name=value. Punctuation around a word is not part of it."""
    if len(search) > LONGEST:
        raise InvalidOption(_("A search can have at most %(count)d characters.") % {"count": LONGEST})
    terms = []
    for name, double, single, bare in _TERM.findall(search.translate(_AS_TYPED)):
        if text := (double or single).strip() or bare.lstrip("#([{\"'").rstrip(".,;:!?)]}\"'\u2026"):
            terms.append(Term(text, name, is_quoted=not bare))
    if len(terms) > MOST_TERMS:
        raise InvalidOption(_("A search can have at most %(count)d words.") % {"count": MOST_TERMS})
    # Punctuation alone must not select everything.
    return list(dict.fromkeys(terms)) or ([Term(search.strip(), is_quoted=True)] if search.strip() else [])
