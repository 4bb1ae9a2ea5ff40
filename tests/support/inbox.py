"""A webhook and a mail server on loopback. `inbox.py FILE HTTP_PORT SMTP_PORT` adds a JSON line for each."""

import email
import email.policy
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer


def keep(record):
    with open(sys.argv[1], "a") as file:
        file.write(json.dumps(record) + "\n")


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        for alert in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]:
            keep(alert)
        self.send_response(200)
        self.end_headers()


class Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"RCPT"):
                recipient = line.decode().partition(":")[2].strip("<>\r\n")
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                message = email.message_from_bytes(text, policy=email.policy.default)
                leaves = [part for part in message.walk() if not part.is_multipart()]
                parts = {part.get_content_type(): part.get_content() for part in leaves}
                keep({"to": recipient, "subject": message["Subject"], "parts": parts, "at": time.time()})
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


if __name__ == "__main__":
    TCPServer.allow_reuse_address = True
    mail = TCPServer(("127.0.0.1", int(sys.argv[3])), Mail)
    threading.Thread(target=mail.serve_forever, daemon=True).start()
    HTTPServer(("127.0.0.1", int(sys.argv[2])), Webhook).serve_forever()
