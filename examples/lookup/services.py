"""The two services of the lookup example, on loopback: a socket that sends readings, and one that knows their zones."""

import json
import os
import random
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ZONES = {"boiler": "basement", "chiller": "roof", "pump": "yard"}


class Zones(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        sensor = self.path.removeprefix("/lookup/")
        if sensor not in ZONES:
            # Says nothing, until the caller gives up and closes the connection.
            self.rfile.read()
            return
        time.sleep(random.uniform(0.01, 0.2))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"zone": ZONES[sensor]}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    zones = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("ZONES_PORT", "9001"))), Zones)
    threading.Thread(target=zones.serve_forever, daemon=True).start()
    with socket.create_server(("127.0.0.1", int(os.environ.get("LINES_PORT", "9000")))) as lines:
        print("ready", flush=True)
        while True:
            with lines.accept()[0] as connection:
                for seq, sensor in enumerate(["boiler", "chiller", "sleepy", "pump"]):
                    connection.sendall(json.dumps({"id": sensor, "seq": seq}).encode() + b"\n")


if __name__ == "__main__":
    main()
