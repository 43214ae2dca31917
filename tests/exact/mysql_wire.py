"""A MySQL client that shows a reply's bytes, and speaks the binary protocol. PyMySQL logs in and frames the packets."""

import struct
from collections import namedtuple
from types import SimpleNamespace

import pymysql

from harness import HOST

QUERY, CHANGE_USER, PREPARE, EXECUTE, LONG_DATA, CLOSE, SET_OPTION, FETCH, RESET = 3, 17, 22, 23, 24, 25, 27, 28, 31
CURSOR_EXISTS, LAST_ROW_SENT = 0x40, 0x80
DOUBLE, LONGLONG, DATETIME, DECIMAL, BLOB, STRING = 5, 8, 12, 246, 252, 253

Definition = namedtuple("Definition", "schema table real_table name real_name collation length type flags decimals")
Result = namedtuple("Result", "columns rows")


class Connection(pymysql.Connection):
    def __init__(self, port, database, **options):
        super().__init__(
            **{"host": HOST, "port": port, "user": "root", "database": database, "autocommit": True, **options}
        )

    def run(self, sql, params=None):
        with self.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def outcome(self, sql):
        """The names and rows, or the error's number."""
        try:
            with self.cursor() as cursor:
                cursor.execute(sql)
                return [column[0] for column in cursor.description or ()], list(cursor.fetchall())
        except pymysql.Error as error:
            return error.args[0]

    def send(self, command, payload=b""):
        self._execute_command(command, payload)

    def receive(self):
        return self._read_packet().get_all_data()

    def until_eof(self):
        """Also leaves that packet's flags in `status`."""
        packets = []
        while not (packet := self._read_packet()).is_eof_packet():
            packets.append(packet)
        self.status = int.from_bytes(packet.get_all_data()[3:5], "little")
        return packets

    def result(self):
        self.receive()
        columns = [_definition(packet) for packet in self.until_eof()]
        return Result(columns, [] if self.status & CURSOR_EXISTS else [row.get_all_data() for row in self.until_eof()])

    def text(self, sql):
        self.send(QUERY, sql.encode())
        return self.result()

    def prepare(self, sql):
        self.send(PREPARE, sql.encode())
        statement, columns, params = struct.unpack_from("<x4sHH", self.receive())
        for count in filter(None, (params, columns)):
            assert len(self.until_eof()) == count
        return statement

    def execute(self, statement, params=(), *, cursor=False):
        """A parameter is None, a number, a string, or a type and its bytes."""
        typed = [_typed(param) for param in params]
        nulls = sum(1 << at for at, param in enumerate(params) if param is None).to_bytes(
            (len(params) + 7) // 8, "little"
        )
        bound = nulls + b"\1" + b"".join(bytes([kind, 0]) for kind, _ in typed) + b"".join(value for _, value in typed)
        self.send(EXECUTE, statement + struct.pack("<?I", cursor, 1) + (bound if params else b""))
        return self.result()

    def binary(self, sql, params=()):
        statement = self.prepare(sql)
        try:
            return self.execute(statement, params)
        finally:
            self.send(CLOSE, statement)

    def fetch(self, statement, count):
        self.send(FETCH, statement + struct.pack("<I", count))
        return [row.get_all_data() for row in self.until_eof()]


def both(cluster, broker, **options):
    """Connections through Riffle and to the database with every row."""
    ports = broker.mysql_port, cluster.whole.connection.port
    riffle, whole = (Connection(port, cluster.whole.name, **options) for port in ports)
    return SimpleNamespace(riffle=riffle, whole=whole)


def _typed(param):
    match param:
        case None:
            return STRING, b""
        case int():
            return LONGLONG, struct.pack("<q", param)
        case float():
            return DOUBLE, struct.pack("<d", param)
        case str():
            return STRING, bytes([len(param.encode())]) + param.encode()
    return param


def _definition(packet):
    _catalog, *names = (packet.read_length_coded_string() for _ in range(6))
    return Definition(*names, *packet.read_struct("<xHIBHBxx"))
