"""What a worker knows to be wrong with itself. It goes into its row, and from there into health."""

import logging
import time

logger = logging.getLogger("jobmaster")

# The keys are "code", "message" and "lane". Anyone who may see health sees the message, so it quotes no payload.
Trouble = dict[str, str | None]
# A trouble that lasts is noted again within this time.
_BRIEFLY = 10.0


class Troubles:
    """Each is shown until its time is up, and logged when its code is new."""

    def __init__(self) -> None:
        self._noted: dict[tuple[str, str | None], tuple[str, float]] = {}

    def note(self, code: str, message: str, lane: str | None = None, *, lasts: float = _BRIEFLY) -> None:
        if not any(code == known for known, _ in self._noted):
            logger.warning("%s", message)
        self._noted[code, lane] = message, time.monotonic() + lasts

    def current(self) -> list[Trouble]:
        now = time.monotonic()
        self._noted = {key: noted for key, noted in self._noted.items() if noted[1] > now}
        return [{"code": code, "message": message, "lane": lane} for (code, lane), (message, _) in self._noted.items()]
