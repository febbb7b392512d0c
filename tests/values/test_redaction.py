import base64
import html
import json
import re
import shlex
from datetime import date
from urllib.parse import quote, quote_plus, urlencode
from uuid import uuid4

import pytest
from django.views.debug import SafeExceptionReporterFilter, get_default_exception_reporter_filter
from hypothesis import given
from hypothesis import strategies as st

from jobmaster.values.redaction import MASK, masked, quotes, scrub, secrets_in
from jobmaster.values.secret_names import ORDINARY_WORDS, looks_secret


def styles(name):
    first, *rest = name.split("_")
    camel = first + "".join(word.title() for word in rest)
    return [name, name.upper(), name.replace("_", "-"), camel, camel[0].upper() + camel[1:]]


def test_ordinary_names_are_not_secret_in_any_style():
    names = "author_id token_ids api_key_id keywords author_name first_passenger cache_keys data_pipeline author2"
    spelt = [one for name in (*names.split(), *ORDINARY_WORDS) for one in styles(name)]
    assert [name for name in (*spelt, "tokenIDs", "authorID") if looks_secret(name)] == []


def test_secret_names_stay_secret_in_any_style():
    names = (
        "password stripe_key apikey auth db_pass author_token authorization authorized keyword_secret api_cache_key "
        "cache_key_secret passphrase passport token_valid id_token example_com_pass authortoken capital_api key"
    )
    spelt = [one for name in names.split() for one in styles(name)]
    assert [name for name in (*spelt, "APIKey", "pAsSwOrD", "x" * 300 + "key") if not looks_secret(name)] == []


class OwnFilter(SafeExceptionReporterFilter):
    hidden_settings = re.compile("API|AUTH|TOKEN|KEY|SECRET|PASS|IBAN|NATIONAL_ID|PASSENGER", re.I)


def test_what_a_project_hides_has_no_exceptions(settings, request):
    settings.DEFAULT_EXCEPTION_REPORTER_FILTER = f"{__name__}.OwnFilter"
    get_default_exception_reporter_filter.cache_clear()
    request.addfinalizer(get_default_exception_reporter_filter.cache_clear)
    assert all(map(looks_secret, ["iban", "national_id", "nationalId", "passenger", "password"]))
    assert not any(map(looks_secret, ["author", "token_id", "signature"]))


def test_a_secret_under_an_ordinary_name_is_still_masked():
    assert masked({"author": {"name": "Ann", "password": "x"}}) == {"author": {"name": "Ann", "password": MASK}}


def b64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


WRITERS = {
    "plain": str,
    "quote": quote,
    "quote all": lambda text: quote(text, safe=""),
    "quote some": lambda text: quote(text, safe="/+&'"),
    "quote in lower case": lambda text: re.sub("%..", lambda match: match[0].lower(), quote(text)),
    "quote twice": lambda text: quote(quote_plus(text)),
    "form": lambda text: urlencode({"k": text})[2:],
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "json": lambda text: json.dumps(text)[1:-1],
    "json with slashes": lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    "json in bytes": lambda text: repr(json.dumps(text)[1:-1].encode())[2:-1],
    "json in a form in a repr": lambda text: repr(quote(json.dumps(text)[1:-1]))[1:-1],
    "html": html.escape,
    "regex": re.escape,
    "sql": lambda text: text.replace("'", "''"),
    "shell": lambda text: shlex.quote(f" {text} ")[2:-2],
    "hex": lambda text: text.encode().hex(),
    "base64": b64,
    "base64 for URLs": lambda text: b64(text, base64.urlsafe_b64encode).rstrip("="),
    "base64 in a URL": lambda text: quote_plus(b64(text)),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_secret_is_removed_however_it_is_written(write):
    for secret in ("hunter2", "a/b+c=d&e f", 'it\'s "x"\\n\n<ä€😀>', "100%41 sure???>>>"):
        secrets = set(secrets_in({"api_key": secret}))
        text = f"50%25 \\t &amp; [{write(secret)}] %20 end"
        assert scrub(text, secrets) == f"50%25 \\t &amp; [{MASK}] %20 end"
        assert quotes(text, secrets)


@given(st.text(min_size=6).filter(str.strip), st.text("abc", max_size=5), st.sampled_from(["", ":", "xy"]))
def test_base64_is_found_whatever_stands_around_the_secret(secret, user, after):
    written = b64(f"{user}:{secret}{after}")
    left = scrub(written, set(secrets_in({"password": secret}))).replace(MASK, "").rstrip("=")
    assert len(left) <= len(b64(f"{user}:").rstrip("=")) + len(b64(after)) + 1


@given(st.text("\\%&#;uUxdD08c1 a"))
def test_a_text_without_the_secret_is_unchanged(text):
    assert scrub(text, set(secrets_in({"token": "hunter2"}))) == text


def test_parts_of_a_secret_and_other_types_are_removed():
    long, token, key = "".join(uuid4().hex for _ in range(10)), uuid4().hex, uuid4()
    secrets = set(secrets_in({"auth": [long, f"Bearer {token}\n", key, date(1984, 5, 6)]}))
    text = f"{long[:192]}... {token} {key.hex} {date(1984, 5, 6)!r}"
    assert scrub(text, secrets) == f"{MASK}... {MASK} {MASK} {MASK}"


def test_secrets_that_overlap_leave_nothing_of_each_other():
    assert scrub("<abcdefgh>", set(secrets_in({"keys": ["abcdef", "cdefgh"]}))) == f"<{MASK}>"
