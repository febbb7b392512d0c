from django.conf import settings
from django.test import Client


def call_hub(agent, path, message):
    """One call of the agent protocol, version 1."""
    headers = {
        "Authorization": f"Bearer {settings.JOBMASTER['HUB']['TOKENS']['PRIMARY']}",
        "Jobmaster-Protocol": "1",
        "Jobmaster-Agent-Secret": f"{agent}-" * 10,
    }
    response = Client().post(f"/jobmaster/agents/{path}", message, "application/json", headers=headers)
    assert response.status_code == 200, response.text
    return response.json()
