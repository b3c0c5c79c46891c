"""Namespaces, reasons and the audit log."""

import json
from datetime import datetime, timedelta

import pytest
from support import PATIENCE, flow

from penstock import Client, Invalid, NotFound

REASON = "100% sure,\nžluť"


def test_each_change_is_in_the_audit_log_with_its_reason(client, name):
    client.deploy(flow(name, {"nap": {"wait": "PT1H"}}), reason=f"deploy: {REASON}")
    handle = client.start(f"test/{name}")
    handle.set_priority("low", reason=f"priority: {REASON}")
    handle.suspend(reason=f"suspend: {REASON}")
    handle.resume(reason=f"resume: {REASON}")
    handle.cancel(reason=f"cancel: {REASON}")
    handle.wait(PATIENCE)
    handle.delete(reason=f"purge: {REASON}")
    client.request("POST", f"/v1/flows/test/{name}/disable", reason=f"disable: {REASON}")

    actions = ["disable", "purge", "cancel", "resume", "suspend", "priority", "start", "deploy"]
    entries = client.audit(flow=f"test/{name}", after=datetime.now() - timedelta(days=1))
    assert [(it["action"], it["reason"]) for it in entries] == [
        (action, None if action == "start" else f"{action}: {REASON}") for action in actions
    ]
    assert [it["target"] for it in client.audit(target=handle.id, action="cancel")] == [handle.id]
    with pytest.raises(Invalid, match="actions"):
        next(client.audit(actions="cancel"))


def test_a_filter_or_a_token_narrows_a_client_to_some_namespaces(server, client, name):
    body = {"name": name, "role": "admin", "namespaces": [name]}
    with Client(server.url, token=client.request("POST", "/v1/tokens", body)["token"]) as team:
        definition = json.loads(flow("echo", {"echo": {"set": "${ . }"}}))
        definition["document"]["namespace"] = name
        team.deploy(json.dumps(definition))
        own = team.start_batch([{"flow": f"{name}/echo"}] * 101)
        other = client.start("test/echo")

        assert {it["id"] for it in client.list(namespace=name)} == {it.id for it in own}
        assert (client.count(namespace=f"{name},absent"), team.count()) == (101, 101)
        assert [it["actor"] for it in client.audit(namespace=name, action="start")] == [name] * 101
        with pytest.raises(NotFound):
            team.get(other.id)
