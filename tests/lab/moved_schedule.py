import jobmaster
from tests.lab.ledger import Ledger


@jobmaster.schedule(name="in-code", every="1s", misfire="catch_up")
@jobmaster.job(takes_context=True)
def tick(context):
    Ledger().write("tick", label=context.scheduled_for.timestamp())
