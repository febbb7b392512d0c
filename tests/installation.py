"""Builds the package, installs it elsewhere from its wheel and from git, and follows the tutorial on each."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support import tutorial

ROOT = Path(__file__).resolve().parents[1]
SHOW_DASHBOARD = """
from django.contrib.auth.models import User
from django.contrib.staticfiles import finders
from django.test import Client
import re

client = Client(HTTP_HOST="localhost")
client.force_login(User.objects.create_superuser("admin"))
page = client.get("/admin/jobmaster/").content.decode()
assert "read_greeting" in page and "No worker" in page, page
own_files = re.findall(r'"/static/(jobmaster/[^"]+)"', page)
assert own_files and all(map(finders.find, own_files)), own_files
"""


def run(*command, **options):
    subprocess.run([str(part) for part in command], check=True, stdout=subprocess.DEVNULL, **options)


def build_wheel(folder):
    """The wheel is built from the sdist, so it checks both."""
    run(sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    tracked = subprocess.check_output(["git", "ls-files", "jobmaster"], cwd=ROOT, text=True).split()
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == set(tracked), f"The wheel and the package differ in {packed ^ set(tracked)}"
    return wheel


def repository_of_head(folder):
    """With one commit. From a shallow checkout, pip's partial clone would start git within git without end."""
    tree = subprocess.check_output(["git", "archive", "HEAD"], cwd=ROOT)
    run("tar", "-x", "-C", folder, input=tree)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    run(*git, "init", "--quiet")
    run(*git, "add", "--force", ".")
    run(*git, "commit", "--quiet", "--message", "HEAD")
    return f"git+{folder.as_uri()}"


def try_out(source):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(sys.executable, "-m", "venv", folder / ".venv")
        programs = folder / ".venv" / "bin"
        run(programs / "pip", "install", "--quiet", source)
        tutorial.follow(folder, programs)
        run(programs / "python", "manage.py", "shell", "-c", SHOW_DASHBOARD, cwd=folder)
    print(f"The tutorial works when installed from {source}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built:
        try_out(build_wheel(Path(built)))
    with tempfile.TemporaryDirectory() as copied:
        try_out(repository_of_head(Path(copied)))
