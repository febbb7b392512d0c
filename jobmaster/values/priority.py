import re

from django.db.models import IntegerChoices
from django.utils.translation import gettext_lazy as _


class Priority(IntegerChoices):
    VERY_LOW = 1, _("very low")
    LOW = 2, _("low")
    MEDIUM = 3, _("medium")
    HIGH = 4, _("high")
    CRITICAL = 5, _("critical")

    @property
    def weight(self) -> int:
        """Its share of a lane in which every priority has work."""
        return 1 << (self.value - 1)

    @classmethod
    def parse(cls, value: object) -> "Priority":
        spelling = re.sub(r"[\s_-]", "", value).upper() if isinstance(value, str) else None
        for priority in cls:
            if spelling in (priority.name.replace("_", ""), str(priority.value)):
                return priority
            if value == priority and not isinstance(value, bool):
                return priority
        raise ValueError(f"{value!r:.60} is not a priority; use one of {', '.join(cls.names).lower()}")
