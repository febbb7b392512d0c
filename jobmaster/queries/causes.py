"""A failure's cause: its error without what differs from one job to the next, such as ids and addresses."""

import re

from jobmaster.values.text import one_line

GAP, LONGEST = "\u2026", 160
# No more of an error than this decides its cause.
READ = 500
# What these quote is a name in the code, and so tells one fault from another.
_ABOUT_CODE = re.compile(r"(?:Attribute|Import|Key|ModuleNotFound|Name|Type|UnboundLocal)Error: ")
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")""")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?:: |$)")
_CODE = r"(?i:\b(?:HTTP|status|code|errno|error|signal)\W{1,3}\d{1,3}\b)|\b[45]\d\d (?:Client|Server) Error"
_VARYING = re.compile(rf"({_CODE})|(?<![\w.+%@/-])[\w.+%-]*[\d@/](?:[\w.+%@/:?&=-]*[\w/])?")


def cause_of(error: str) -> str:
    line = error[:READ].strip().partition("\n")[0]
    exception = match[0] if (match := _EXCEPTION.match(line)) else ""
    message = line.removeprefix(exception)
    if not _ABOUT_CODE.fullmatch(exception):
        message = _QUOTED.sub(GAP, message)
    message = _VARYING.sub(lambda found: found[1] or GAP, message)
    return one_line(exception + message)[:LONGEST].strip() or GAP


def clue_to(cause: str) -> str:
    """Text that every error with this cause has."""
    return max(re.split(rf"{GAP}|\\\w*", cause), key=len)
