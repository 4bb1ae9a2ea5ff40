"""Logins, TLS and prefixes on real Prometheus; a stand-in gives the answers of Thanos, Mimir and proxies."""

import json
import socket
import subprocess
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from jobmem_analysis.readers.prometheus import check_server, read_prometheus
from jobmem_analysis.readers.prometheus.client import api
from jobmem_exporter.base.errors import InputError, JobmemError, NotFoundError, ServiceError
from tests.support import free_port, need
from tests.support.prometheus import prometheus

SECRET = "s3cr3t"
PASSWORD = f"{SECRET}/@ü"
PASSWORD_HASH = "$2b$04$vLG34/LwSowM0hD4W8Pcg.40SE804asyygU0tYQfBTRsczmgP6dxy"
ONE_NODE = {"status": "success", "data": {"result": [{"metric": {}, "value": [1, "1"]}]}}


def failure(url, kind=ServiceError):
    with pytest.raises(kind) as caught:
        read_prometheus(url, "1")
    assert SECRET not in "".join(traceback.format_exception(caught.type, caught.value, None))
    return str(caught.value)


@pytest.fixture
def gateway():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((urlsplit(self.path), self.headers))
            self.send_response(server.status)
            self.send_header("Location", f"/login?token={SECRET}")
            self.end_headers()
            self.wfile.write(
                server.body if isinstance(server.body, bytes) else json.dumps(server.body).encode()
            )

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", []
        server.status, server.body = 200, ONE_NODE
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_tls_a_client_certificate_a_password_and_a_prefix(tmp_path, monkeypatch):
    certificate, key = str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [need("openssl", "openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = {"cert_file": certificate, "key_file": key, "client_ca_file": certificate}
    web = {
        "tls_server_config": tls | {"client_auth_type": "RequireAndVerifyClientCert"},
        "basic_auth_users": {"alice": PASSWORD_HASH},
    }
    (tmp_path / "web.yml").write_text(yaml.safe_dump(web))
    with prometheus(
        tmp_path, flags=[f"--web.config.file={tmp_path}/web.yml", "--web.route-prefix=/p"]
    ) as server:
        address = server.url.removeprefix("http://")
        url = f"https://{address}/p/"
        assert "JOBMEM_PROMETHEUS_CA" in failure(url)
        for name, path in (("CA", certificate), ("CERT", certificate), ("KEY", key)):
            monkeypatch.setenv(f"JOBMEM_PROMETHEUS_{name}", path)
        assert "refused access (HTTP 401)" in failure(f"https://alice:{SECRET}@{address}/p")
        failure(f"https://alice:{SECRET}%2F%40%C3%BC@{address}/p", NotFoundError)
        monkeypatch.setenv("JOBMEM_PROMETHEUS_USER", "alice")
        monkeypatch.setenv("JOBMEM_PROMETHEUS_PASSWORD", PASSWORD)
        failure(url, NotFoundError)
        assert "path prefix" in failure(f"https://{address}")


def test_a_token_a_tenant_headers_and_parameters_are_sent(gateway, tmp_path, monkeypatch):
    (tmp_path / "token").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("JOBMEM_PROMETHEUS_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("JOBMEM_PROMETHEUS_TENANT", "hpc")
    monkeypatch.setenv("JOBMEM_PROMETHEUS_HEADERS", "X-One: a: b\nX-Two: c")
    monkeypatch.setenv("JOBMEM_PROMETHEUS_PARAMS", "max_source_resolution=5m&engine=thanos")
    assert SECRET not in check_server(f"{gateway.url}/prometheus?key={SECRET}")
    ((address, headers),) = gateway.asked
    assert address.path == "/prometheus/api/v1/query"
    sent = [headers[name] for name in ("Authorization", "X-Scope-OrgID", "X-One", "X-Two")]
    assert sent == [f"Bearer {SECRET}", "hpc", "a: b", "c"]
    fields = parse_qs(address.query)
    sent = [fields[name] for name in ("partial_response", "max_source_resolution", "engine", "key")]
    assert sent == [["false"], ["5m"], ["thanos"], [SECRET]]


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, ONE_NODE | {"warnings": ["store-2 is down"]}, "only a partial answer (store-2 is down)"),
        (200, ONE_NODE | {"isPartial": True}, "only a partial answer"),
        (503, {"status": "error", "error": "query timed out"}, "did not run the query: query timed out"),
        (422, {"status": "error", "error": "too many samples"}, "too many samples"),
        (403, {"status": "error", "error": SECRET}, "refused access"),
        (502, f"<h1>Bad gateway</h1>{SECRET}".encode(), "down or overloaded"),
        (302, b"", "It redirects"),
        (200, b"<html>\xff", "did not answer as Prometheus does"),
        (200, {"status": "success", "data": {"result": [7]}}, "cannot be used"),
    ],
)
def test_each_failure_has_its_own_message(gateway, status, body, message):
    gateway.status, gateway.body = status, body
    assert message in failure(gateway.url)


def test_a_remark_on_style_is_not_a_partial_answer(gateway):
    gateway.body = ONE_NODE | {"warnings": ["PromQL info: metric might not be a counter"]}
    assert "on 1 node" in check_server(gateway.url)


def test_an_unreachable_server():
    address = f"127.0.0.1:{free_port()}"
    message = failure(f"http://alice:{SECRET}@{address}/?key={SECRET}")
    assert f"Cannot reach Prometheus at http://{address} (Connection refused)" in message


@pytest.mark.parametrize("url", ["", "host:9090", f"http://a:{SECRET}/x@host", f"http://a:1/{SECRET}@host"])
def test_a_bad_url_is_not_repeated(url):
    assert "must look like" in failure(url, InputError)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKEN", f"{SECRET}\nX-More: 1"),
        ("TOKEN", f"{SECRET}é"),
        ("TOKEN_FILE", SECRET),
        ("TOKEN_FILE", "/"),
        ("HEADERS", SECRET),
        ("CA", "missing.pem"),
        ("LABELS", "cluster=east"),
    ],
)
def test_a_bad_setting_is_named_but_not_repeated(gateway, monkeypatch, name, value):
    monkeypatch.setenv(f"JOBMEM_PROMETHEUS_{name}", value)
    assert f"JOBMEM_PROMETHEUS_{name}" in failure(gateway.url, JobmemError)


def test_thanos_is_asked_for_less_when_its_limit_is_violated(gateway):
    gateway.status = 422
    gateway.body = {"status": "error", "error": "failed to send samples: limit 1000 violated (got 1200)"}
    assert "limit 1000 violated" in failure(gateway.url)
    first, second = (parse_qs(address.query)["query"][0] for address, _ in gateway.asked[:2])
    assert "[2592001s]" in first and "[1296001s]" in second


def test_a_server_that_trickles_meets_the_deadline(monkeypatch):
    def trickle():
        with server.accept()[0] as client:
            client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            while not over.wait(0.1):
                client.sendall(b" ")

    monkeypatch.setattr(api, "_BODY_SECONDS", 0)
    monkeypatch.setenv("JOBMEM_PROMETHEUS_TIMEOUT", "1s")
    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, daemon=True).start()
        try:
            assert "no answer in 1 s" in failure(f"http://127.0.0.1:{server.getsockname()[1]}")
        finally:
            over.set()
