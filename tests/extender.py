"""An HTTP extender whose answers a test supplies."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def node_names(arguments):
    return arguments["NodeNames"] or [node["metadata"]["name"] for node in arguments["Nodes"]["items"]]


@contextlib.contextmanager
def extender(tls=None, **verbs):
    """Yields its URL. Each verb is a function from the request to the reply; `tls` is a certificate and key."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            reply = verbs[self.path.strip("/")](json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            with contextlib.suppress(ConnectionError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
