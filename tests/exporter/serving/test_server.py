import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from jobmem_exporter.base.errors import InputError
from jobmem_exporter.serving import server
from jobmem_exporter.serving.listening import parse_address, tls_context
from jobmem_exporter.serving.server import MetricsServer
from tests.support import need, wait_for

PAGE = b"jobmem_shm_used_bytes 1\n"


@contextmanager
def serving(render=lambda: PAGE, tls=None):
    with MetricsServer("127.0.0.1:0", render, tls) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("server", "client", "stranger", "locked"):
        options = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key -out {name}.crt"
        options += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        options += " -passout pass:secret" if name == "locked" else " -nodes"
        command = [need("openssl", "openssl"), "req", "-x509", *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def pair(keys, name):
    return str(keys / f"{name}.crt"), str(keys / f"{name}.key")


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_the_page_is_served_as_asked(encoding):
    with serving() as running:
        reply = requests.get(running.url, headers={"Accept-Encoding": encoding})
    assert (reply.content, reply.headers.get("Content-Encoding", "identity")) == (PAGE, encoding)


def test_other_paths_do_no_work():
    calls = []
    with serving(lambda: calls.append(1)) as running:
        assert requests.get(running.url + "x").status_code == 404
        assert "/metrics" in requests.get(running.url.removesuffix("metrics")).text
    assert not calls


def test_a_failed_scrape_is_an_error_and_the_next_one_works():
    pages = []
    with serving(pages.pop) as running:
        assert requests.get(running.url).status_code == 503
        pages.append(PAGE)
        assert requests.get(running.url).content == PAGE


def test_concurrent_scrapes_share_one_rendering(monkeypatch):
    monkeypatch.setattr(server, "LARGEST_CPU_SHARE", 0.001)  # So that a thread may stall on its way in.
    calls, arrived = [], []

    def render():
        calls.append(1)
        wait_for(lambda: len(arrived) == 8, "every scrape to arrive")
        sum(range(5_000_000))  # Real work, which earns the page some time in the cache.
        return PAGE

    with serving(render) as running, ThreadPoolExecutor(8) as pool:
        get = running.page.get
        running.page.get = lambda zipped: arrived.append(1) or get(zipped)
        assert list(pool.map(lambda _: requests.get(running.url).content, range(8))) == [PAGE] * 8
    assert len(calls) == 1


def test_scrapes_past_the_most_connections_wait_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 4)
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 60)
    with serving() as running, ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(running.server_address)) for _ in range(100)]
        for client in clients:
            client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert all(stack.enter_context(client.makefile("rb")).read().endswith(PAGE) for client in clients)


def test_a_client_that_waits_for_a_slow_page_keeps_its_place(monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 2)
    rendering, finish = threading.Event(), threading.Event()

    def render():
        rendering.set()
        finish.wait(60)
        return PAGE

    with serving(render) as running, ThreadPoolExecutor(1) as pool:
        reply = pool.submit(requests.get, running.url)
        assert rendering.wait(60)
        address = running.server_address
        with socket.create_connection(address, 60) as idle, socket.create_connection(address):
            assert idle.recv(1) == b""
        finish.set()
        assert reply.result().content == PAGE


@pytest.mark.parametrize("secure", [False, True])
def test_idle_connections_block_nobody_and_hold_few_threads(keys, secure, monkeypatch):
    monkeypatch.setattr(server._Handler, "timeout", 600)
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 16)
    tls = tls_context(*pair(keys, "server"), None) if secure else None
    before = threading.active_count()
    with serving(tls=tls) as running, ExitStack() as idle:
        for _ in range(3 * server.MOST_CONNECTIONS):
            idle.enter_context(socket.create_connection(running.server_address))
        assert requests.get(running.url, verify=keys / "server.crt", timeout=30).content == PAGE
        wait_for(lambda: threading.active_count() <= before + server.MOST_CONNECTIONS + 1, "threads to end")


def test_an_endless_request_is_cut_off():
    with serving() as running, socket.create_connection(running.server_address, 30) as client:
        with pytest.raises(ConnectionError):
            for _ in range(10_000):
                client.sendall(b"GET /" + b"x" * 10_000)
        assert requests.get(running.url).content == PAGE


def test_only_clients_with_a_certificate_from_the_ca_are_served(keys):
    with serving(tls=tls_context(*pair(keys, "server"), keys / "client.crt")) as running:
        for certificate in (None, pair(keys, "stranger")):
            with pytest.raises(requests.ConnectionError):
                requests.get(running.url, verify=keys / "server.crt", cert=certificate)
        assert (
            requests.get(running.url, verify=keys / "server.crt", cert=pair(keys, "client")).content == PAGE
        )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ((None, None, "client.crt"), "needs both"),
        (("server.crt", None, None), "needs both"),
        (("server.crt", "client.key", None), "its unencrypted key"),
        (("locked.crt", "locked.key", None), "its unencrypted key"),
        (("absent.crt", "server.key", None), "No such file"),
        (("server.crt", "server.key", "client.key"), "CA certificates"),
    ],
)
def test_bad_tls_files_are_explained(keys, files, message):
    with pytest.raises(InputError, match=message):
        tls_context(*(name and keys / name for name in files))


def test_a_port_in_use_is_explained():
    with serving() as running, pytest.raises(InputError, match="already in use"):
        MetricsServer(f"127.0.0.1:{running.server_address[1]}", bytes)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9", ("127.0.0.1", 9)),
        (":9", ("127.0.0.1", 9)),
        ("0.0.0.0:9", ("0.0.0.0", 9)),
        ("[::1]:9", ("::1", 9)),
    ],
)
def test_an_address_without_a_host_is_loopback(text, address):
    assert parse_address(text) == address


@given(st.text() | st.text("[]:0169a."))
def test_any_text_is_an_address_or_our_error(text):
    try:
        host, port = parse_address(text)
    except InputError as error:
        assert "HOST:PORT" in str(error)
    else:
        assert host and 0 <= port <= 65535
