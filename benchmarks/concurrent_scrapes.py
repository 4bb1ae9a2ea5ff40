"""Requests lost when many clients scrape one exporter at once, alone and beside idle connections."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from jobmem_exporter.base import catalogue
from tests.support.scraping import exporter

REQUESTS = 2000
PROMETHEUS_TIMEOUT_SECONDS = 10
CLIENTS_AND_IDLERS = ((100, 0), (500, 0), (100, 400))


def scrape(address):
    """How long it took, or None if it was lost."""
    started, connection = time.monotonic(), HTTPConnection(*address, timeout=PROMETHEUS_TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read()
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()
    return time.monotonic() - started if catalogue.NODE_INFO.name.encode() in page else None


def main():
    for clients, idlers in CLIENTS_AND_IDLERS:
        with exporter() as ours, ThreadPoolExecutor(clients) as pool, ExitStack() as idle:
            address = urlsplit(ours.url).hostname, urlsplit(ours.url).port
            for _ in range(idlers):
                idle.enter_context(socket.create_connection(address))
            seconds = list(pool.map(scrape, [address] * REQUESTS))
        print(
            f"{clients} clients and {idlers} idle connections: {seconds.count(None)} of {REQUESTS:,} requests"
            f" lost (target: none); the slowest took {max(filter(None, seconds)):.1f} s"
        )


if __name__ == "__main__":
    main()
