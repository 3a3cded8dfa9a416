"""The message queue and the database."""

import json
import os

import kombu

from tests.sandbox import isolation
from tests.sandbox.processes import STATE, Daemon, listening, run


class RabbitMQ(Daemon):
    def __init__(self):
        isolation.require()
        home = STATE / "rabbitmq"
        home.mkdir()
        # Agents on other sandbox hosts log in as guest too.
        (home / "rabbitmq.conf").write_text("loopback_users = none\n")
        (home / "plugins").write_text("[].\n")
        super().__init__(
            "rabbitmq",
            "/usr/lib/rabbitmq/bin/rabbitmq-server",
            env={
                "HOME": home,
                "RABBITMQ_NODENAME": "sandbox@localhost",
                "RABBITMQ_CONF_ENV_FILE": home / "none",
                "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
                "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
                "RABBITMQ_MNESIA_BASE": home / "data",
                "RABBITMQ_LOG_BASE": home,
                "RABBITMQ_LOGS": "-",
                # Erlang's busy waiting starves the other services on a small machine.
                "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                    "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"
                ),
            },
        )

    @staticmethod
    def url(address="127.0.0.1"):
        return f"rabbit://guest:guest@{address}:5672/"

    def wait_until_ready(self):
        self.wait_for(lambda: listening(5672), "RabbitMQ to listen")

    def queues(self, abandoned=False):
        """The names of the queues that somebody consumes, or that nobody does."""
        listing = run(
            *("/usr/lib/rabbitmq/bin/rabbitmqctl", "-s", "list_queues"),
            *("name", "consumers"),
            env={**os.environ, **self.env},
        )
        rows = map(str.split, listing.splitlines())
        return {name for name, consumers in rows if (consumers == "0") == abandoned}

    def take(self, name):
        """Empty a queue of oslo.messaging's, and return its messages."""
        with kombu.Connection(self.url().replace("rabbit", "amqp")) as connection:
            channel = connection.channel()
            channel.queue_declare(name, auto_delete=False)
            messages = iter(lambda: channel.basic_get(name, no_ack=True), None)
            return [json.loads(json.loads(m.body)["oslo.message"]) for m in messages]


class MariaDB(Daemon):
    SOCKET = STATE / "mariadb.sock"

    def __init__(self):
        isolation.require()
        common = ("--no-defaults", f"--datadir={STATE / 'mariadb'}", "--user=root")
        run("mariadb-install-db", *common, "--skip-test-db")
        super().__init__(
            "mariadb",
            "mariadbd",
            *common,
            f"--socket={self.SOCKET}",
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
            "--character-set-server=utf8",
            "--max-connections=500",
        )

    def wait_until_ready(self):
        self.wait_for(lambda: listening(3306) and self.SOCKET.exists(), "MariaDB")

    def sql(self, statements):
        return run(
            "mariadb", "--no-defaults", "-S", self.SOCKET, "-NB", input=statements
        )

    def create(self, database):
        """Create a database and return its SQLAlchemy URL."""
        self.sql(f"CREATE DATABASE {database}")
        return f"mysql+pymysql://root@127.0.0.1/{database}?charset=utf8"
