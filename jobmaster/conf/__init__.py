"""The JOBMASTER setting and its environment variables, read once and checked as a whole."""

import os
from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver

from jobmaster.conf.loading import load
from jobmaster.conf.sections import Settings


@cache
def get_settings() -> Settings:
    return load(getattr(settings, "JOBMASTER", {}), os.environ)


@receiver(setting_changed)
def _forget_settings(*, setting: str, **kwargs: Any) -> None:
    if setting == "JOBMASTER":
        get_settings.cache_clear()
