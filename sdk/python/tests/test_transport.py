"""What the client does when the way to the server fails, and where it sends its token."""

import itertools
import ssl
import subprocess
import threading

import pytest
from support import PATIENCE, DeadAddress, Proxy, Reply, eventually, flow

from penstock import ApiError, Client, Invalid, NotFound, Runner, Unavailable
from penstock.testing import Server


def losing_the_first_reply():
    numbers = itertools.count()

    def rule(request):
        reply = request.forward()
        return reply if next(numbers) else None

    return rule


@pytest.fixture
def environment(monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return monkeypatch


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_start_whose_reply_is_lost_makes_one_instance(server, name, is_batch):
    server.client.deploy(flow(name, {"echo": {"set": "${ . }"}}))
    with Proxy(server.url, losing_the_first_reply()) as proxy, Client(proxy.url, token=server.token) as client:
        handle = client.start_batch([{"flow": f"test/{name}"}])[0] if is_batch else client.start(f"test/{name}")
        assert len(proxy.requests) == 2
    assert [it["id"] for it in server.client.list(flow=f"test/{name}")] == [handle.id]


def test_an_event_whose_reply_is_lost_is_stored_once(server, name):
    with Proxy(server.url, losing_the_first_reply()) as proxy, Client(proxy.url, token=server.token) as client:
        assert client.publish(name)["duplicate"]
    assert len(server.client.request("GET", "/v1/events", query={"type": name})["events"]) == 1


def test_an_event_that_ended_its_instance_is_not_refused_when_it_is_repeated(server, name):
    handle = server.client.start("test/listen", {"type": name})
    lose = losing_the_first_reply()

    def rule(request):
        reply = lose(request)
        handle.wait(PATIENCE)
        return reply

    with Proxy(server.url, rule) as proxy, Client(proxy.url, token=server.token) as client:
        assert client.handle(handle.id).send(name)["duplicate"]


def test_a_command_whose_reply_is_lost_is_not_repeated(server, name):
    server.client.deploy(flow(name, {"first": {"wait": "P1D"}}, {"second": {"wait": "P1D"}}))
    handle = server.client.start(f"test/{name}")
    eventually(lambda: handle.get()["status"] == "waiting")
    with Proxy(server.url, losing_the_first_reply()) as proxy, Client(proxy.url, token=server.token) as client:
        with pytest.raises(Unavailable, match="may have taken effect"):
            client.handle(handle.id).skip()
        assert len(proxy.requests) == 1
    eventually(lambda: [wait["task"] for wait in handle.get()["waiting_for"]] == ["/do/1/second"])


def test_even_a_command_goes_on_to_the_next_address_if_it_was_never_sent(server, name):
    handle = server.client.start("test/listen", {"type": name})
    with DeadAddress() as dead, Client([dead, server.url], token=server.token, retry_for=0) as client:
        client.handle(handle.id).cancel()
    assert handle.wait(PATIENCE)["status"] == "cancelled"


def test_a_silent_host_and_a_stopping_one_are_passed_over(server):
    released = threading.Event()
    with (
        Proxy(server.url, lambda _: released.wait(PATIENCE) and None) as silent,
        Proxy(server.url, lambda _: Reply(503, b"<html>")) as stopping,
        Client([silent.url, stopping.url, server.url], token=server.token, timeout=0.3) as client,
    ):
        assert client.request("GET", "/v1/caller")["role"] == "admin"
        assert silent.requests
        assert stopping.requests
        released.set()


def test_the_client_gives_up_when_no_host_answers():
    with DeadAddress() as dead:
        with pytest.raises(Unavailable, match=f"cannot connect to {dead}"):
            Client(dead, retry_for=0.2).count()
        with pytest.raises(TimeoutError):
            Client(dead, retry_for=600).handle("some-id").result(0.2)


def test_a_429_is_not_tried_again(server):
    with Proxy(server.url, lambda _: Reply(429, b'{"detail": "no room"}')) as proxy:
        with pytest.raises(Unavailable, match="no room"):
            Client(proxy.url).start("test/echo", mode="foreground")
        assert len(proxy.requests) == 1


def test_a_redirect_is_not_followed(server):
    with Proxy(server.url) as elsewhere:
        redirect = Reply(307, headers=(("Location", f"{elsewhere.url}/v1/instances/count"),))
        with Proxy(server.url, lambda _: redirect) as proxy, pytest.raises(ApiError, match="redirect"):
            Client(proxy.url, token=server.token).count()
        assert elsewhere.requests == []


def test_an_id_cannot_name_another_route(server):
    with Proxy(server.url) as proxy, Client(proxy.url, token=server.token) as client:
        with pytest.raises((Invalid, NotFound)):
            client.get("../flows?x=é#y")
        assert proxy.requests[0].target == "/v1/instances/..%2Fflows%3Fx%3D%C3%A9%23y"
        for id in ("", ".."):
            with pytest.raises(ValueError, match="not an id"):
                client.get(id)


def test_the_proxy_of_the_environment_is_used_except_for_loopback(server, environment):
    with Proxy(server.url) as proxy:
        environment.setenv("http_proxy", proxy.url.replace("://", "://me:p%40ss@"))
        for url in (server.url, server.url.replace("127.0.0.1", "localhost")):
            assert Client(url, token=server.token).request("GET", "/v1/caller")["role"] == "admin"
        assert proxy.requests == []
        # Only the proxy is connected to, so this name is never looked up.
        with Client("http://penstock.invalid", token=server.token) as client:
            assert client.request("GET", "/v1/caller")["role"] == "admin"
        assert proxy.requests[0].target == "http://penstock.invalid/v1/caller"
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


def test_https_needs_a_certificate_that_is_trusted(server, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    arguments = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *arguments], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Proxy(server.url, tls=tls) as proxy:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Client(proxy.url, token=server.token, retry_for=0).count()
        assert proxy.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with Client(proxy.url, token=server.token) as client:
            assert client.start("test/echo", 7).result(PATIENCE) == 7


@pytest.mark.parametrize("url", ["127.0.0.1:7878", "ftp://127.0.0.1", "http://me:secret@127.0.0.1", []])
def test_a_malformed_address_is_refused_at_once(url):
    with pytest.raises(ValueError, match="address"):
        Client(url)


def test_a_malformed_token_is_refused_and_not_quoted():
    with pytest.raises(ValueError, match="the token has") as raised:
        Client("http://127.0.0.1", token="sec\nret")
    assert "sec" not in str(raised.value)


def test_a_client_and_a_runner_trust_the_certificate_in_a_file(tmp_path, environment):
    certificate, key = tmp_path / "own.crt", tmp_path / "own.key"
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=own"]
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request, *files], check=True, capture_output=True)
    with Server(settings={"tls.cert": str(certificate), "tls.key": str(key)}) as server:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            Client(server.url, token=server.token, retry_for=0).count()
        with pytest.raises(ValueError, match=r"own\.key"):
            Client(server.url, ca_file=key)
        runner = Runner(server.url, pool="own", token=server.token, ca_file=certificate)
        runner.function(name="double")(lambda input: input["n"] * 2)
        environment.setenv("PENSTOCK_CA_FILE", str(certificate))
        with runner, Client(server.url, token=server.token) as client:
            client.deploy(flow("double", {"it": {"call": "double", "with": {"n": 4}}}, pool="own"))
            assert client.start("test/double").result(PATIENCE) == 8
