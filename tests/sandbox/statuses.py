"""Ports' statuses, read from the database: that works while the server is away."""

import pymysql

from tests.sandbox.backends import MariaDB

RECORD_CHANGES = (
    """CREATE TABLE IF NOT EXISTS status_changes
       (number SERIAL, port VARCHAR(36), status VARCHAR(16), INDEX (port))""",
    """CREATE TRIGGER IF NOT EXISTS record_status AFTER UPDATE ON ports FOR EACH ROW
       INSERT INTO status_changes (port, status)
       SELECT NEW.id, NEW.status FROM DUAL WHERE NEW.status != OLD.status""",
)


class Statuses:
    """A trigger records every change from now on, so that no short one is missed."""

    def __init__(self):
        self._connection = pymysql.connect(
            unix_socket=str(MariaDB.SOCKET),
            user="root",
            database="neutron",
            autocommit=True,
        )
        for statement in RECORD_CHANGES:
            self._column(statement)

    def _column(self, query, *values):
        with self._connection.cursor() as cursor:
            cursor.execute(query, values or None)
            return [row[0] for row in cursor.fetchall()]

    def of(self, guest):
        """The port's status, or None if it has been deleted."""
        found = self._column("SELECT status FROM ports WHERE id = %s", guest.id)
        return found[0] if found else None

    def history(self, guest):
        """Each status that the port has changed to, oldest first."""
        return self._column(
            "SELECT status FROM status_changes WHERE port = %s ORDER BY number",
            guest.id,
        )
