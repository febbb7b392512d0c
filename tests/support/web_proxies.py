"""What stands between an agent and its hub in a real network: a forward proxy, and a front that ends TLS."""

import base64
import http.client
import select
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class _Server(ThreadingHTTPServer):
    """It reaches only `upstream`, a port on loopback, whatever it is asked for."""

    def __init__(self, handler, upstream):
        super().__init__(("127.0.0.1", 0), handler)
        self.upstream, self.port = upstream, self.server_port

    def handle_error(self, request, client_address):
        """Handshakes are meant to fail, and agents to be killed."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Tunnelling(_Handler):
    def do_CONNECT(self):
        self.server.asked.append(self.path)
        self.close_connection = True
        if self.headers["Proxy-Authorization"] != f"Basic {base64.b64encode(self.server.login.encode()).decode()}":
            return self.answer(407)
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            self.server.tunnels.append(self.connection)
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                self.server.carried += data
                other[ready].sendall(data)

    def do_POST(self):
        self.server.asked.append(self.path)
        self.close_connection = True
        self.answer(502)


class ForwardProxy(_Server):
    def __init__(self, upstream, login="ann:proxy-password"):
        super().__init__(_Tunnelling, upstream)
        self.login, self.asked, self.tunnels, self.carried = login, [], [], bytearray()
        self.url = f"http://{login}@127.0.0.1:{self.port}"

    def cut(self):
        for tunnel in list(self.tunnels):
            with suppress(OSError):
                tunnel.shutdown(socket.SHUT_RDWR)


class _Fronting(_Handler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.status:
            return self.answer(self.server.status, b"<html>The proxy's own page</html>")
        subject = dict(part[0] for part in self.connection.getpeercert()["subject"])
        headers = dict(self.headers) | {"X-Forwarded-Proto": "https", "X-Client-Name": subject["commonName"]}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as hub:
            hub.request("POST", self.path, body, headers)
            response = hub.getresponse()
            passed = [(name, value) for name, value in response.getheaders() if name.lower() != "content-length"]
            self.answer(response.status, response.read(), passed)


class TlsFront(_Server):
    """Tells the hub the name in the client's certificate. With a `status`, it answers that itself."""

    def __init__(self, upstream, tls):
        super().__init__(_Fronting, upstream)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.status = None
