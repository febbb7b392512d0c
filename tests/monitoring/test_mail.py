from tests.lab import jobs
from tests.support.examples import example


def test_the_documented_logging_mails_only_the_final_failure(processes, tmp_path):
    documented = {}
    exec(example("mail_admins"), documented)
    outbox = tmp_path / "outbox"
    jobs.fail.using(max_retries=1).enqueue(message="out of tea")
    mail = {"EMAIL_BACKEND": "django.core.mail.backends.filebased.EmailBackend", "EMAIL_FILE_PATH": str(outbox)}
    processes.burst(LOGGING=documented["LOGGING"], ADMINS=[["", "admin@example.com"]], **mail)
    sent = "".join(path.read_text() for path in outbox.iterdir())
    assert sent.count("\nSubject:") == 1 and "failed for good on attempt 2" in sent and "out of tea" in sent
