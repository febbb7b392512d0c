"""Every text of a page can be translated, no page mixes languages, and what is stored or sent stays in English."""

import re
from html.parser import HTMLParser
from io import StringIO

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import call_command
from django.template.base import Lexer, TokenType

from jobmaster.models import AgentRequest, Job, Log, Schedule, Worker
from testproject.shop.models import Customer
from tests.admin import every_page
from tests.admin.pages import ADMIN, populate, said, say_yes
from tests.lab import jobs
from tests.support import pseudo_locale
from tests.support.pseudo_locale import is_pseudo, pseudo
from tests.support.waiting import wait_for

pytestmark = pytest.mark.django_db(databases=["default", "other"])

# What users or the code named, and what jobs stored, which a page shows as it is.
DATA = re.compile(
    r"[\w.]+\(.*\)|[\w.-]*[\d_][\w.:+-]*|\w+(\.\w+)+|\w+Error: .*|\w+=.*|\w+/[\w/-]+|@\w+|'\w+'|\bat \w+"
    r"|\b(default|remote|north|host|nightly|admin|Ann|ann|UTC|cron|customer|first|go)\b"
)


class Texts(HTMLParser):
    """What a reader sees of a page, apart from code and from what is marked as being in another language."""

    def __init__(self, html):
        super().__init__()
        self.found, self._within = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        is_other = tag in ("code", "pre", "script", "textarea") or (tag != "html" and "lang" in given)
        if self._within or is_other or given.get("id") in ("id_time_zone", "nav-sidebar"):
            self._within += [tag] * (not self._within or self._within[0] == tag)
        else:
            self.found += [
                given[name] for name in ("title", "placeholder", "aria-label", "data-label") if given.get(name)
            ]

    def handle_endtag(self, tag):
        if self._within and self._within[0] == tag:
            self._within.pop()

    def handle_data(self, text):
        self.found += [] if self._within else text.splitlines()


def words_in(html):
    return {text.strip() for text in Texts(html).found if re.search("[A-Za-z]{2}", DATA.sub("", text))}


@pytest.fixture(scope="module")
def catalogues(tmp_path_factory):
    pseudo_locale.write(folder := tmp_path_factory.mktemp("locale"), "de")
    return [folder]


@pytest.fixture
def translated(settings, catalogues, configure):
    configure(**every_page.SETTINGS)
    settings.LOCALE_PATHS, settings.LANGUAGE_CODE = catalogues, "de"


def test_no_template_has_words_outside_a_translation():
    loose = {}
    for path in pseudo_locale.PACKAGE.rglob("*.html"):
        source = re.sub(r"(?s){% blocktranslate.*?{% endblocktranslate %}", "", path.read_text())
        source = re.sub(r"{% block bodyclass %}.*?{% endblock %}|{% block coltype %}\w+", "", source)
        html = "".join(token.contents for token in Lexer(source).tokenize() if token.token_type == TokenType.TEXT)
        if found := [text.strip() for text in Texts(html).found if re.search("[A-Za-z]{2}", text)]:
            loose[path.name] = found
    assert loose == {}


@pytest.mark.slow
def test_a_catalogue_translates_every_page_whole(translated, admin_client):
    pages = {name: admin_client.get(path) for name, path in every_page.empty().items()}
    pages |= {name: admin_client.get(path) for name, path in every_page.busy(admin_client).items()}
    # The rest of that page is the project's.
    pages["panel"].content = pages["panel"].text.partition('id="jobs-panel"')[2].partition(">")[2]
    assert {response.status_code for response in pages.values()} == {200}
    escaped = {text: name for name, response in pages.items() for text in words_in(response.text)}
    assert not escaped, "\n".join(f"{name}: {text}" for text, name in escaped.items())
    assert not is_pseudo(str(list(AgentRequest.objects.values())))


def test_what_is_stored_and_what_programs_read_stay_in_english(translated, admin_client):
    populate()
    schedule, failed = Schedule.objects.get(), Job.objects.filter(status="failed")
    for path, data in [
        ("job/act/", {"action": "retry", "job": failed.first().pk}),
        ("job/act/?status=queued", {"action": "cancel", "everything": "on"}),
        ("job/lanes/", {"lane": "default", "pause": ""}),
        ("job/add/", {"name": schedule.job_name, "args": '["ann", {}]'}),
        ("schedule/act/", {"action": "pause", "schedule": schedule.pk}),
        ("schedule/act/", {"action": "trigger", "schedule": schedule.pk}),
        (f"schedule/{schedule.pk}/backfill/", {"start": "2020-01-01T00:00", "end": "2020-01-02T00:00"}),
        ("worker/stop/", {"worker": Worker.objects.get().pk}),
        ("cluster/default/purge-older/", {"age": "0s", "statuses": "failed"}),
    ]:
        entries = LogEntry.objects.count()
        page = admin_client.post(ADMIN + path, data, follow=True)
        assert page.status_code == 200, path
        if 'name="confirmed"' in page.text:
            assert words_in(page.text) == set()
            page = say_yes(page)
        assert is_pseudo(said(page)) and words_in(said(page)) == set(), path
        assert LogEntry.objects.count() > entries, path
    for model in (LogEntry, Log, Job, Schedule):
        assert [row for row in model.objects.values() if is_pseudo(str(row))] == []

    Worker.objects.all().delete()
    assert "No worker is live" in admin_client.get("/jobmaster/health").text
    call_command("jobmaster", "schedules", "list", "--json", stdout=(output := StringIO()))
    assert "At 00:00" in output.getvalue()


@pytest.mark.parametrize("language", ["de", "he"])
def test_without_a_catalogue_a_page_is_wholly_in_english(admin_client, settings, language):
    pages = populate()
    paths = [ADMIN + pages[name] for name in ("dashboard", "clusters", "cluster", "add schedule", "enqueue")]

    def read(site_language):
        settings.LANGUAGE_CODE = site_language
        responses = [*map(admin_client.get, paths), admin_client.post(f"{ADMIN}schedule/add/")]
        assert all(re.search('<html lang="en(-us)?" dir="ltr">', response.text) for response in responses)
        return [re.sub(r"[\d.]+m?s ago|now|[\d.]+m?s", "", " ".join(Texts(one.text).found)) for one in responses]

    def within_one_minute():
        """The pages tell the time."""
        before, in_english, after = read(language), read("en-us"), read(language)
        return before == after and (after, in_english)

    shown, in_english = wait_for(within_one_minute)
    assert shown == in_english
    assert f'<html lang="{language}"' in admin_client.get("/admin/").text


def test_without_a_catalogue_the_panel_on_a_projects_page_is_marked_as_english(admin_client, settings):
    customer = Customer.objects.create(name="Ann")
    jobs.nothing.using(tags=[f"customer:{customer.pk}"], concurrency_limit=1).enqueue()
    settings.LANGUAGE_CODE = "fr"
    project, _, panel = admin_client.get(f"/admin/shop/customer/{customer.pk}/change/").text.partition("jm-panel")
    assert "Enregistrer" in project and 'lang="en"' in panel and ">When<" in panel and ">Status<" in panel


def test_a_language_without_a_catalogue_does_not_mix_with_the_sites_own(translated, admin_client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    page = admin_client.get(f"{ADMIN}job/", headers={"Accept-Language": "fr"})
    assert pseudo("Enqueue a job") in page.text and pseudo("Log out") in page.text
    assert page["Content-Language"] == "de"
    assert "Enqueue a job" in admin_client.get(f"{ADMIN}job/", headers={"Accept-Language": "en-gb"}).text


def test_links_still_work_where_addresses_name_a_language_and_english_is_not_served(admin_client, settings):
    settings.LANGUAGE_CODE, settings.LANGUAGES = "de", [("de", "German")]
    settings.ROOT_URLCONF = "tests.admin.prefixed_site"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    for path in ("", "job/"):
        page = admin_client.get(f"/de{ADMIN}{path}").text
        assert "Log out" in page and f'href="/de{ADMIN}job/add/"' in page and "/en" not in page
