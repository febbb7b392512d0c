"""What to suggest for a name that is no time zone. A wrong guess would be copied, so there is none without a reason."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

# An abbreviation is an offset for half of the year, and whoever writes one means a place.
_PLACES = {
    "pst pdt pt pacific pacific_time": ["America/Los_Angeles"],
    "mdt mt mountain mountain_time": ["America/Denver"],
    "cst": ["America/Chicago", "Asia/Shanghai"],
    "cdt ct central central_time": ["America/Chicago"],
    "edt et eastern eastern_time": ["America/New_York"],
    "akst akdt": ["America/Anchorage"],
    "brt": ["America/Sao_Paulo"],
    "bst british_summer_time": ["Europe/London"],
    "cest central_european_time": ["Europe/Berlin"],
    "eest": ["Europe/Athens"],
    "msk": ["Europe/Moscow"],
    "ist": ["Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"],
    "jst": ["Asia/Tokyo"],
    "kst": ["Asia/Seoul"],
    "hkt": ["Asia/Hong_Kong"],
    "sgt": ["Asia/Singapore"],
    "sast": ["Africa/Johannesburg"],
    "aest aedt": ["Australia/Sydney"],
    "nzst nzdt": ["Pacific/Auckland"],
    "z": ["UTC"],
}
_OFFSET = re.compile(r"(?:utc|gmt)?_?([+-])_?([0-9]{1,2})(?::?([0-9]{2}))?")
_GENERAL = 'give an IANA name such as "Europe/Berlin"'


def hint_for(wanted: str, names: Mapping[str, str]) -> str:
    """`wanted` and the keys of `names` are in lower case, with underscores for spaces."""
    if match := _OFFSET.fullmatch(wanted):
        hours = int(match[1] + match[2])
        fixed = names.get(f"etc/gmt{-hours:+}") if not int(match[3] or 0) else None
        return _GENERAL + (f', or "{fixed}" for that offset all year (its sign is reversed)' if fixed else "")
    guesses = _by_abbreviation(wanted) or _by_windows_name(wanted) or _by_city(wanted, names)
    return "did you mean " + " or ".join(f'"{guess}"' for guess in guesses) + "?" if guesses else _GENERAL


def _by_abbreviation(wanted: str) -> list[str]:
    return next((zones for spellings, zones in _PLACES.items() if wanted in spellings.split()), [])


def _by_windows_name(wanted: str) -> list[str]:
    from babel.core import get_global

    standard = re.sub(r"_(daylight|summer)_", "_standard_", wanted).replace("_", " ")
    return [zone for name, zone in get_global("windows_zone_mapping").items() if name.lower() == standard]


def _by_city(wanted: str, names: Mapping[str, str]) -> list[str]:
    """Only the last part is compared: a shared region would make Beijing look like Beirut."""
    city = wanted.rpartition("/")[2]
    cities = {key.rpartition("/")[2] for key in names}
    if city not in cities and len(city) >= 5 and not re.search("[0-9]", city):
        city = "".join(get_close_matches(city, cities, n=1, cutoff=0.82))
    namesakes = [key for key in names if key.rpartition("/")[2] == city]
    return [names[key] for key in get_close_matches(wanted, namesakes, n=1, cutoff=0)]
