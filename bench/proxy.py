"""A proxy on loopback that records each request which it passes on to one port."""

import http.client
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWN_HEADERS = ("connection", "content-length", "transfer-encoding")


@dataclass(frozen=True)
class Request:
    """One exchange. Its times are seconds since 1970."""

    line: str
    began: float
    ended: float
    status: int
    reply_bytes: int


@dataclass
class Proxy:
    target: int
    port: int = 0
    requests: list[Request] = field(default_factory=list)


@contextmanager
def counting(target: int) -> Iterator[Proxy]:
    proxy = Proxy(target)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        # Otherwise a reply's body waits 40 ms for the acknowledgement of its headers.
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # A server that is being stopped resets its idle connections.
            with suppress(ConnectionError):
                super().handle()

        def forward(self) -> None:
            began, body = time.time(), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name.lower() not in OWN_HEADERS}
            with closing(http.client.HTTPConnection("127.0.0.1", proxy.target)) as connection:
                try:
                    connection.request(self.command, self.path, body or None, headers)
                    reply = connection.getresponse()
                    content = reply.read()
                except ConnectionError:
                    self.send_error(502)
                    return
            proxy.requests.append(
                Request(f"{self.command} {self.path}", began, time.time(), reply.status, len(content))
            )
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in OWN_HEADERS:
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            # A server that is being stopped does not wait for its reply.
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_PATCH = do_POST = forward  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy.port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
