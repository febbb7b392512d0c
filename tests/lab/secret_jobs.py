"""Jobs with secret arguments. A worker gets them through IMPORTS."""

import base64
import json
import logging
import os
from urllib.parse import quote_plus

import jobmaster
from jobmaster import job
from tests.lab.ledger import Ledger

logger = logging.getLogger(__name__)


def quoting(value):
    basic = base64.b64encode(f"ann:{value}".encode()).decode()
    return f"said {value} {value.encode()} {quote_plus(value)} {json.dumps(value)} Basic {basic} end"


@job(secret_args=["card"], takes_context=True, max_retries=0)
def pay(context, label, card, fails=False):
    Ledger().write("start", label=label, card=card)
    logger.warning(quoting(card))
    context.progress(1, 2, quoting(card))
    if fails:
        raise ValueError(quoting(card))
    return {"receipt": [quoting(card)], card: 1}


@job(max_retries=0)
def complain(job_id):
    raise ValueError(quoting(jobmaster.get_job(job_id).args[1].reveal()))


if "LAB_CARD" in os.environ:
    jobmaster.schedule(name="in code", every="1d", args=["in code", os.environ["LAB_CARD"]])(pay)
