"""A schema registry that knows the readings' two schemas: Avro's is 1, and Protobuf's is 2."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FIELDS = {"id": "string", "seq": "long", "ts": "long", "value": "double", "site": "string", "unit": "string"}
AVRO = {"type": "record", "name": "Reading", "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()]}
PROTOBUF = 'syntax = "proto3"; message Reading { string id = 1; int64 seq = 2; int64 ts = 3; double value = 4; }'


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        avro, protobuf = {"id": 1, "schema": json.dumps(AVRO)}, {"schemaType": "PROTOBUF", "schema": PROTOBUF}
        body = json.dumps(protobuf if self.path == "/schemas/ids/2" else avro).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """Suppresses the access log."""


@contextmanager
def run_registry() -> Iterator[str]:
    """Yields the registry's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
