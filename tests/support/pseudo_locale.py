"""A made-up translation of every text that is marked for one. It has no ASCII letter, so what escapes it stands out."""

import re
from io import BytesIO
from pathlib import Path

import django
from babel.messages import Catalog, extract, mofile, pofile
from django.utils.translation import templatize

import jobmaster

PACKAGE = Path(jobmaster.__file__).parent
_KEYWORDS = {
    **extract.DEFAULT_KEYWORDS,
    **dict.fromkeys(["gettext_lazy", "gettext_noop"]),
    "ngettext_lazy": (1, 2),
    "pgettext_lazy": ((1, "c"), 2),
    "npgettext_lazy": ((1, "c"), 2, 3),
}
_NOT_WORDS = re.compile(r"(%\(\w+\)[.\d]*\w|%[sdr%]|\{\w*\}|<[^>]*>|&\w+;)")
_WIDE = {code: code + 0xFEE0 for code in (*range(ord("A"), ord("Z") + 1), *range(ord("a"), ord("z") + 1))}
# These are settings for a translator to choose.
_CHOSEN = {"en_US": "ru_RU", "D j M Y, H:i:s": "D, j. M Y, H:i:s"}


def pseudo(text):
    parts = _NOT_WORDS.split(text)
    return "".join(part if index % 2 else part.translate(_WIDE) for index, part in enumerate(parts))


def is_pseudo(text):
    return any(ord(letter) in _WIDE.values() for letter in text)


def _marked():
    for path in [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.html")]:
        source = path.read_text()
        if path.suffix == ".html":
            # That has a call for each text, amid filler that is no Python.
            calls = re.findall(
                r"\b(?:n?p?gettext|_)\((?:u?(?:'(?:\\.|[^'\\])*'|\"(?:\\.|[^\"\\])*\"),? ?)+", templatize(source)
            )
            source = "\n".join(f"{call})" for call in calls).replace("ngettext(u", "ngettext(")
        elif "gettext" not in source:
            continue
        for _, text, _, context in extract.extract("python", BytesIO(source.encode()), _KEYWORDS):
            yield text, context


def _djangos():
    for app in ("conf", "contrib/admin", "contrib/auth"):
        with (Path(django.__file__).parent / app / "locale/en/LC_MESSAGES/django.po").open("rb") as file:
            yield from ((message.id, message.context) for message in pofile.read_po(file) if message.id)


def write(folder, language):
    catalogue = Catalog(language, fuzzy=False)
    for text, context in [*_djangos(), *_marked()]:
        translated = _CHOSEN.get(text) or pseudo(text) if isinstance(text, str) else tuple(map(pseudo, text))
        # A text may stand alone and also be the singular of a pair, and a catalogue holds both under one id.
        catalogue.add(text, translated, context=context)
        if not isinstance(text, str):
            catalogue.get(text, context).string = translated
    (path := folder / language / "LC_MESSAGES").mkdir(parents=True)
    with (path / "django.mo").open("wb") as file:
        mofile.write_mo(file, catalogue)
