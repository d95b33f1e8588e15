"""A loopback port in front of the test's Postgres, which can refuse connections or go silent."""

import socket
import threading
from contextlib import suppress

from psycopg.conninfo import conninfo_to_dict, make_conninfo


class Relay:
    def __init__(self, url):
        parts = conninfo_to_dict(url)
        self._target = f"{parts['host']}/.s.PGSQL.{parts.get('port', 5432)}"
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = make_conninfo(url, host="127.0.0.1", port=self._listener.getsockname()[1])
        self._sockets, self._refusing, self._flowing = [], False, threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def refuse(self):
        self._refusing = True
        for end in self._sockets:
            _cut(end)

    def hang(self):
        self._flowing.clear()

    def recover(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        self.recover()
        self.refuse()
        _cut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket(socket.AF_UNIX)
                server.connect(self._target)
                self._sockets += [client, server]
                if self._refusing:
                    _cut(client)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(2**16):
                self._flowing.wait()
                sink.sendall(data)
        _cut(sink)


def _cut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
