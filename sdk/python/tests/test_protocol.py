"""Orders of replies that a real server gives too rarely to be waited for."""

import json
import math

from penstock._protocol import Protocol, output_result


def reply(*tokens, cancels=()):
    return {"attempts": [{"token": token} for token in tokens], "cancels": cancels, "lease": 9, "max_request": 10_000}


def send(protocol, now=0.0):
    assert protocol.next_request_at() <= now
    request = protocol.next_request(now)
    return request, json.loads(request.body)


def running(*tokens):
    protocol = Protocol("pool", ["f"], 4)
    protocol.take_reply(send(protocol)[0], reply(*tokens))
    return protocol


def test_only_a_runner_that_knows_the_lease_lets_its_request_be_held():
    assert send(Protocol("pool", ["f"], 4))[1]["wait"] is False
    request, body = send(running())
    assert body["wait"] is True
    assert 4.5 < request.timeout < 4.6


def test_news_overtakes_the_held_request_and_later_news_waits_for_the_reply():
    protocol = running("a", "b")
    held, _ = send(protocol)
    assert protocol.next_request_at() == math.inf
    protocol.finish("a", output_result(1))
    report, body = send(protocol)
    assert (body["awaiting"], body["held"], body["free"]) == (held.sequence, ["b"], 3)
    protocol.finish("b", output_result(2))
    assert protocol.next_request_at() == math.inf
    protocol.take_reply(report, reply())
    _, body = send(protocol)
    assert (body["awaiting"], body["results"]) == (held.sequence, [{"token": "b", "output": 2}])
    assert protocol.take_reply(held, reply("c")) == ([{"token": "c"}], [])


def test_a_result_is_sent_again_after_a_failure_and_no_lost_reply_is_awaited():
    protocol = running("a")
    send(protocol)
    protocol.finish("a", output_result(1))
    _, lost = send(protocol)
    protocol.take_failure(now=5)
    assert protocol.next_request_at() > 5
    _, body = send(protocol, now=6)
    assert body["results"] == lost["results"]
    assert body["awaiting"] == body["sequence"] == lost["sequence"] + 1


def test_a_cancel_that_two_replies_list_stops_the_function_once():
    protocol = running("a")
    assert protocol.take_reply(send(protocol)[0], reply(cancels=["a", "unknown"])) == ([], ["a"])
    request, body = send(protocol)
    assert (body["cancelled"], body["free"]) == (["a"], 3)
    assert protocol.take_reply(request, reply(cancels=["a"])) == ([], [])


def test_a_function_may_stop_while_its_progress_is_under_way():
    protocol = running("a")
    held, _ = send(protocol)
    protocol.set_progress("a", b"1")
    report, _ = send(protocol)
    protocol.take_reply(held, reply(cancels=["a"]))
    protocol.finish("a", None)
    protocol.take_reply(report, reply())
    assert send(protocol)[1]["held"] == []


def test_an_attempt_that_arrives_during_the_drain_is_given_back_at_once():
    protocol = running()
    held, _ = send(protocol)
    protocol.drain()
    assert send(protocol)[1]["free"] == 0
    assert protocol.take_reply(held, reply("a")) == ([], [])
    _, body = send(protocol)
    assert body["held"] == []
    assert body["awaiting"] > held.sequence
