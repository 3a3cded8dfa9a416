"""An HTTP proxy that records requests and lets a test interfere with them."""

import contextlib
import http.client
import json
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.sandbox import isolation

_NOT_PASSED_ON = {"connection", "content-length", "transfer-encoding"}


class Exchange(BaseHTTPRequestHandler):
    """One request. It can be forwarded at any time, even after a reset."""

    def _serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # A client that a test has killed is no longer there to be answered.
        with contextlib.suppress(ConnectionError):
            self.server.handler_for(self)(self)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def log_message(self, *_):
        pass

    @property
    def marker(self):
        """The item after which this request for a page starts."""
        return parse_qs(urlsplit(self.path).query)["marker"][0]

    def forward(self):
        """Send the request to the service. Return (status, body, headers)."""
        service = http.client.HTTPConnection("127.0.0.1", self.server.target, 300)
        with contextlib.closing(service):
            service.request(self.command, self.path, self.body, dict(self.headers))
            response = service.getresponse()
            return response.status, response.read(), response.getheaders()

    def commit(self):
        """Forward the request, which must succeed, and return the answer's JSON."""
        status, body, _ = self.forward()
        assert status < 300, body
        return json.loads(body)

    def reply(self, status, body=b"", headers=()):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in _NOT_PASSED_ON:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def relay(self):
        self.reply(*self.forward())

    def reset(self):
        """Drop the connection, so that the client sees ECONNRESET."""
        linger = struct.pack("ii", 1, 0)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.rfile.close()
        self.connection.close()


class Proxy(ThreadingHTTPServer):
    """Listens on a loopback port and relays to another."""

    request_queue_size = 64

    def __init__(self, target, port=0):
        isolation.require()
        super().__init__(("127.0.0.1", port), Exchange)
        self.target = target
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self._rules = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handler_for(self, exchange):
        line = f"{exchange.command} {exchange.path} {exchange.body.decode()}"
        with self._lock:
            self.seen.append(exchange)
            for pattern, handler, times, caught in self._rules:
                if len(caught) != times and re.match(pattern, line):
                    caught.append(exchange)
                    return handler
        return Exchange.relay

    @contextlib.contextmanager
    def intercept(self, pattern, handler, times=None):
        """Give requests that match "METHOD PATH BODY" to handler(exchange).

        Yields the list of exchanges caught so far.
        """
        caught = []
        rule = (pattern, handler, times, caught)
        with self._lock:
            self._rules.append(rule)
        try:
            yield caught
        finally:
            with self._lock:
                self._rules.remove(rule)
