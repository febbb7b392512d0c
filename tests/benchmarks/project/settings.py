import json
import os

SECRET_KEY = "only-for-benchmarks"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# DATABASES, INSTALLED_APPS and whatever else the contender asks for.
globals().update(json.loads(os.environ["BENCH_SETTINGS"]))
