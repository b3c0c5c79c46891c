"""The blocking client, against a real server."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from pydantic import BaseModel, Field
from support import PATIENCE, eventually, flow

from penstock import Client, Conflict, InstanceCancelled, InstanceFaulted, Invalid, NotFound, Unauthorized


def listening(client, type):
    handle = client.start("test/listen", {"type": type})
    eventually(lambda: handle.get()["status"] == "waiting")
    return handle


@pytest.mark.parametrize("input", [None, 0, False, "", "žluť 🐟 \0", [1.5, {"a": None}], 2**200 + 1])
def test_a_start_gives_its_output(client, input):
    assert client.start("test/echo", input).result(PATIENCE) == input


def test_the_default_input_is_an_empty_object(client):
    assert client.start("test/echo").result(PATIENCE) == {}


def test_a_model_is_sent_by_its_aliases(client):
    class Order(BaseModel):
        order_id: int = Field(alias="orderId")

    assert client.start("test/echo", [Order(orderId=7)]).result(PATIENCE) == [{"orderId": 7}]


def test_an_input_that_is_not_json_is_refused_before_it_is_sent(client, name):
    with pytest.raises(ValueError, match="NaN"):
        client.start("test/echo", float("nan"), key=name)
    assert client.count(key=name) == 0


def test_a_key_names_one_instance_and_one_input(client, name):
    key = f"{name} &/?#%+é"
    first = client.start("test/echo", 1, key=key, priority="high", fairness_key="tenant", mode="foreground")
    assert client.start("test/echo", 1, key=key).id == first.id
    assert [(it["id"], it["priority"], it["fairness_key"]) for it in client.list(key=key)] == [
        (first.id, "high", "tenant")
    ]
    with pytest.raises(Conflict) as raised:
        client.start("test/echo", 2, key=key)
    assert (raised.value.status, raised.value.problem["type"]) == (409, "urn:penstock:problem:key-conflict")


def test_a_listing_crosses_pages_and_agrees_with_the_count(client, name):
    client.deploy(flow(name, {"echo": {"set": "${ . }"}}, labels={"parity": "${ . % 2 | tostring }"}))
    handles = client.start_batch({"flow": f"test/{name}", "input": n} for n in range(130))
    assert [handle.result(PATIENCE) for handle in handles] == list(range(130))
    assert sorted(it["id"] for it in client.list(flow=f"test/{name}")) == sorted(handle.id for handle in handles)
    assert client.count(flow=f"test/{name}", labels={"parity": "1"}) == 65
    assert client.count_by("status", flow=f"test/{name}")["completed"] == 130
    hour_ago = datetime.now(timezone(timedelta(hours=5))) - timedelta(hours=1)
    assert client.count(flow=f"test/{name}", created_after=hour_ago) == 130
    assert client.count(flow=f"test/{name}", created_before=hour_ago) == 0


def test_a_batch_that_is_made_in_part_says_which_starts_stand(client, name):
    client.start("test/echo", 1, key=name)
    with pytest.raises(Conflict) as raised:
        client.start_batch([{"flow": "test/echo", "input": 3}, {"flow": "test/echo", "input": 2, "key": name}])
    made, refused = raised.value.problem["started"]
    assert (client.handle(made).result(PATIENCE), refused) == (3, None)


def test_a_long_history_is_read_whole(client, name):
    client.deploy(flow(name, {"loop": {"for": {"in": "[range(1200)]"}, "do": [{"step": {"set": "${ $item }"}}]}}))
    handle = client.start(f"test/{name}")
    handle.result(PATIENCE)
    assert [entry["output"] for entry in handle.history() if entry["kind"] == "set"] == list(range(1200))


def test_a_published_event_reaches_a_listener_once(client, name):
    handle = listening(client, name)
    assert handle.state()["context"] == {"noted": {"type": name}}
    assert not client.publish(name, {"n": 1}, id=name, attributes={"subject": "o-7"})["duplicate"]
    assert client.publish(name, {"n": 2}, id=name)["duplicate"]
    heard = handle.result(PATIENCE)["heard"]
    assert (heard["data"], heard["subject"]) == ({"n": 1}, "o-7")


def test_a_sent_event_reaches_only_its_instance(client, name):
    target, other = listening(client, name), listening(client, name)
    target.send(name, "hello", source="/tests")
    assert target.result(PATIENCE)["heard"]["source"] == "/tests"
    assert other.get()["status"] == "waiting"


def test_a_wait_that_times_out_leaves_the_instance_running(client, name):
    handle = listening(client, name)
    for timeout in (0, 0.1):
        with pytest.raises(TimeoutError, match="still waiting"):
            handle.result(timeout)
    handle.send(name)
    assert handle.wait(PATIENCE)["status"] == "completed"


def test_a_suspended_instance_can_be_edited_and_resumed(client, name):
    handle = listening(client, name)
    handle.suspend()
    eventually(lambda: handle.get()["status"] == "suspended")
    handle.edit({"edited": True}, reason="a test")
    assert handle.set_priority("low")["priority"] == "low"
    handle.resume()
    handle.send(name)
    assert handle.result(PATIENCE)["context"] == {"edited": True}


@pytest.mark.parametrize("force", [False, True])
def test_the_result_of_a_cancelled_instance_is_an_error(client, name, force):
    handle = listening(client, name)
    handle.cancel(force=force)
    with pytest.raises(InstanceCancelled, match=handle.id):
        handle.result(PATIENCE)
    handle.delete()
    with pytest.raises(NotFound):
        client.get(handle.id)


def test_a_faulted_instance_can_be_retried_skipped_and_rerun(client):
    retried, skipped = client.start_batch([{"flow": "test/check"}] * 2)
    with pytest.raises(InstanceFaulted, match="not ok") as raised:
        retried.result(PATIENCE)
    assert pickle.loads(pickle.dumps(raised.value)).error["status"] == 418
    retried.retry(input={"ok": 1}, reason="mended")
    assert retried.result(PATIENCE) == {"ok": 1}
    assert skipped.wait(PATIENCE)["status"] == "faulted"
    skipped.skip(None)
    assert skipped.result(PATIENCE) is None
    again = retried.rerun("check", input={"ok": 2})
    assert (again.result(PATIENCE), again.get()["rerun_of"]) == ({"ok": 2}, retried.id)


def test_an_instance_migrates_by_a_map(client, name, tmp_path):
    client.deploy(flow(name, {"old": {"wait": "P1D"}}))
    handle = client.start(f"test/{name}", "done")
    eventually(lambda: handle.get()["status"] == "waiting")
    (tmp_path / "next.json").write_text(flow(name, {"new": {"wait": "PT0S"}}, version="1.1.0"))
    assert client.deploy(tmp_path / "next.json")["version"] == "1.1.0"
    with pytest.raises(Conflict) as raised:
        handle.migrate(dry_run=True)
    assert raised.value.problem["conflicts"][0]["task"] == "old"
    handle.migrate("1.1.0", map={"old": "new"})
    assert (handle.result(PATIENCE), handle.get()["version"]) == ("done", "1.1.0")


def test_other_content_needs_replace(client, name):
    client.deploy(flow(name, {"a": {"set": {"n": 1}}}))
    with pytest.raises(Conflict):
        client.deploy(flow(name, {"a": {"set": {"n": 2}}}))
    assert client.deploy(flow(name, {"a": {"set": {"n": 2}}}), replace=True)["changed"]


def test_refusals_have_types_and_the_reason_of_the_server(server, client):
    with pytest.raises(NotFound, match="test/absent") as raised:
        client.start("test/absent")
    assert pickle.loads(pickle.dumps(raised.value)).status == 404
    with pytest.raises(Invalid, match="line 1"):
        client.deploy("nonsense: 1")
    with pytest.raises(Invalid, match="colour"):
        client.count(colour="red")
    with pytest.raises(Invalid, match=r"max\.request"):
        client.start("test/echo", "x" * 20_000_000)
    with pytest.raises(Unauthorized):
        Client(server.url, token="wrong").count()


def test_the_token_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("PENSTOCK_TOKEN", f"{server.token}\n")
    assert Client(f"{server.url}/").request("GET", "/v1/caller")["role"] == "admin"


def test_any_route_can_be_called(client, name):
    client.request("PATCH", "/v1/limits/{name}", {"concurrency": 3}, params={"name": name})
    assert name in [limit["name"] for limit in client.request("GET", "/v1/limits")["limits"]]
    assert "penstock_" in client.request("GET", "/metrics")


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as threads:
        outputs = threads.map(lambda n: client.start("test/echo", n).result(PATIENCE), range(40))
        assert list(outputs) == list(range(40))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_processes_of_a_fork_do_not_read_each_others_replies(client):
    handles = client.start_batch([{"flow": "test/echo"}] * 2)

    def reads_its_own(handle):
        return all(handle.get()["id"] == handle.id for _ in range(50))

    if (child := os.fork()) == 0:
        try:
            os._exit(0 if reads_its_own(handles[0]) else 1)
        finally:
            os._exit(2)
    assert reads_its_own(handles[1])
    assert os.waitpid(child, 0)[1] == 0


def test_a_start_may_wait_for_a_time_or_bring_an_event(client, name):
    at = datetime(2100, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    later, delayed = client.start_batch([{"flow": "test/echo", "start_at": at}, {"flow": "test/echo", "delay": "1h"}])
    assert (later.get()["start_at"][:19], delayed.get()["waiting_for"][0]["kind"]) == ("2100-01-01T10:00:00", "start")
    assert client.start("test/echo", 7, delay=0.05).result(PATIENCE) == 7
    with pytest.raises(ValueError, match="not both"):
        client.start("test/echo", start_at=at, delay=1)
    with pytest.raises(Invalid, match="from 1 to 1000"):
        client.start("test/echo", fairness_weight=0)

    first = client.start("test/listen", {"type": name}, key=name, event={"type": "other"})
    assert client.start("test/listen", key=name, event={"type": name, "data": 7}).id == first.id
    assert first.wait(PATIENCE)["status"] == "completed"


def test_a_schedule_is_triggered_and_backfilled_once(client):
    source = (
        "document: {dsl: '1.0.3', namespace: test, name: yearly, version: '1.0.0'}\n"
        "schedule: {cron: '0 0 1 1 *'}\n"
        "do: [it: {set: '${ $workflow.scheduledAt.iso8601[:4] }'}]"
    )
    client.deploy(source)
    runs = client.backfill("test/yearly", "2020-01-01", datetime(2021, 6, 1, tzinfo=timezone.utc))
    assert [client.handle(run["id"]).result(PATIENCE) for run in runs] == ["2020", "2021"]
    assert [run["new"] for run in client.backfill("test/yearly", "2021-01-01", "2022-01-01")] == [False, True]
    assert [run["new"] for run in client.backfill("test/yearly", "2021-01-01", "2021-01-01", key="again")] == [True]
    triggered = client.trigger("test/yearly", priority="high", key="once")
    assert (client.trigger("test/yearly", key="once").id, triggered.get()["priority"]) == (triggered.id, "high")


def test_a_label_without_a_value_is_refused_as_a_filter(client):
    for ask in (client.list, client.count, lambda **filter: client.count_by("status", **filter)):
        with pytest.raises(ValueError, match="tenant"):
            ask(labels={"tenant": None})


@pytest.mark.parametrize("condition", ["key", "id", "flow", "parent", "namespace", "labels"])
def test_empty_text_is_refused_as_a_filter(client, condition):
    for ask in (client.list, client.count, client.audit, lambda **filter: client.count_by("status", **filter)):
        with pytest.raises(ValueError, match="is empty"):
            ask(**{condition: {"tenant": ""} if condition == "labels" else ""})
