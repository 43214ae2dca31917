"""Records all that a client can see of a series of statements."""

import psycopg


def step(connection, sql):
    """The rows and the command tag, or else the SQLSTATE, and then the state of the transaction."""
    try:
        cursor = connection.execute(sql, prepare=False)
        outcome = cursor.fetchall() if cursor.description else None, cursor.statusmessage
    except psycopg.Error as error:
        outcome = error.sqlstate
    return sql, outcome, connection.info.transaction_status.name


def script(*statements):
    """A scenario for the fixture `agree`."""
    return lambda connection: [step(connection, sql) for sql in statements]
