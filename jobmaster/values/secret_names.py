"""Which names look secret: those that Django's error reports hide, less ordinary ones that they hide by accident."""

import re
from collections.abc import Iterator

from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter

# docs/secrets.md lists them. Each counts as a whole word only, since "author" also begins "authorization".
ORDINARY_WORDS = (
    *("author", "authored", "authoring", "authorship", "coauthor"),
    *("keyword", "keyboard", "keynote", "keyframe", "keystroke", "hotkey"),
    *("donkey", "hockey", "jockey", "monkey", "turkey", "whiskey"),
    *("passenger", "passage", "passed", "passing", "passive", "bypass", "compass"),
    *("capital", "capitalize", "capitalized", "rapid", "therapist"),
    *("escaping", "landscaping", "scraping", "shaping"),
    *("secretary", "tokenize", "tokenizer"),
    *("cache_key", "foreign_key", "primary_key", "partition_key", "sort_key", "lookup_key", "object_key"),
    *("routing_key", "idempotency_key", "unique_key", "concurrency_key", "rate_key", "singleton_key", "fair_key"),
    *("max_tokens", "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens"),
)
_ORDINARY = frozenset(
    form + plural for word in ORDINARY_WORDS for form in (word, word.replace("_", "")) for plural in ("", "s")
)
_LOWER = r"[^\W\d_A-Z]"
_WORD = re.compile(rf"[A-Z]{{2,}}s(?!{_LOWER})|[A-Z]+(?!{_LOWER})|[A-Z]?{_LOWER}+|\d+")
# A dict's key can be any text. A longer one is no name, and is not worth taking apart.
_LONGEST_NAME = 200


def looks_secret(key: object) -> bool:
    name, pattern = str(key), get_default_exception_reporter_filter().hidden_settings
    if len(name) > _LONGEST_NAME:
        return bool(pattern.search(name))
    if pattern is not SafeExceptionReporterFilter.hidden_settings and _is_the_projects_own(pattern, name):
        return True
    if not pattern.search(name):
        return False
    words = list(_WORD.finditer(name))
    if len(words) > 1 and words[-1][0].lower() in ("id", "ids"):
        return False
    return not all(_is_an_accident(match, words) for match in _matches(pattern, name))


def _matches(pattern: re.Pattern[str], name: str) -> Iterator[re.Match[str]]:
    """Those that overlap too."""
    return filter(None, (pattern.match(name, start) for start in range(len(name))))


def _is_the_projects_own(pattern: re.Pattern[str], name: str) -> bool:
    """What a project has added to Django's words has no exceptions, even if one of those begins it."""
    for form in (name, "_".join(_WORD.findall(name))):
        for match in _matches(pattern, form):
            longer = (pattern.fullmatch(form, match.start(), end) for end in range(match.end() + 1, len(form) + 1))
            if not SafeExceptionReporterFilter.hidden_settings.fullmatch(match[0]) or any(longer):
                return True
    return False


def _is_an_accident(match: re.Match[str], words: list[re.Match[str]]) -> bool:
    for index, word in enumerate(words):
        if word.start() <= match.start() < word.end():
            if match.end() > word.end():
                # As "aPi" in dataPipeline, which data_pipeline would not have.
                return match.start() > word.start()
            phrases = ([word], words[max(index - 1, 0) : index + 1])
            return any("_".join(part[0] for part in phrase).lower() in _ORDINARY for phrase in phrases)
    return False
