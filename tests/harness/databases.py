"""Debian's PostgreSQL, MariaDB and NATS, and conda-forge's MySQL, each in its own directory."""

import base64
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from hangar._binaries import conda
from hangar._binaries.cache import Cache
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports

from harness import eventually, require
from harness.names import DATASTORE
from harness.sandbox import accepts

PASSWORD = "not-a-real-password"


def _inline(content):
    return {"content": base64.b64encode(content).decode()}


class Database:
    """With `tls`, it takes only clients that have a certificate."""

    user = "boss"
    ending = signal.SIGKILL
    offers_tls = False
    """And takes plain text as well."""

    def __init__(self, host="127.0.0.1", tls=False):
        self.host, self.port, self.tls = host, ports.allocate(()), tls
        self.password = PASSWORD
        # Not pytest's, which the servers' own user could not enter.
        self.directory = Path(tempfile.mkdtemp(prefix="hangar-test-"))
        self.ca = Authority.create("database")
        self.client = self.ca.issue(Identity(self.user))
        server = self.ca.issue(Identity("server", hosts=frozenset([host])))
        for name, pair in {"ca": self.ca.pair, "server": server, "client": self.client}.items():
            (self.directory / f"{name}.crt").write_bytes(pair.certificate)
            (self.directory / f"{name}.key").touch(0o600)
            (self.directory / f"{name}.key").write_bytes(pair.key)
        self._as = {"cwd": self.directory}
        if os.geteuid() == 0:
            self._as["user"] = "nobody"
            for path in [self.directory, *self.directory.iterdir()]:
                shutil.chown(path, "nobody")

    def __enter__(self):
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def program(self, name):
        places = [os.defpath, "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
        require(found := shutil.which(name, path=":".join(places)), name)
        return found

    def run(self, name, *arguments, input=None):
        command = [self.program(name), *arguments]
        done = subprocess.run(command, input=input, capture_output=True, text=True, **self._as)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def prepare(self):
        pass

    def start(self):
        name, *arguments = self.command()
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self.program(name), *arguments], stdout=log, stderr=log, **self._as
            )
        eventually(self.is_up)

    def is_up(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        return accepts(self.host, self.port)

    def stop(self):
        self.process.send_signal(self.ending)
        self.process.wait()

    def manifest(self, name, labels=None, *, signs=False):
        spec = {"driver": self.driver, "endpoints": [f"{self.host}:{self.port}"]}
        spec["basicAuth"] = {
            "username": _inline(self.user.encode()),
            "password": _inline(self.password.encode()),
        }
        if self.tls:
            ca = {"certificate": _inline(self.ca.pair.certificate)}
            spec["tlsConfig"] = {
                "certificateAuthority": ca
                | ({"privateKey": _inline(self.ca.pair.key)} if signs else {}),
                "clientCertificate": {
                    "certificate": _inline(self.client.certificate),
                    "privateKey": _inline(self.client.key),
                },
            }
        return DATASTORE.new(name, {"labels": labels or {}}, spec=spec)


class PostgreSQL(Database):
    """The DataStore's user is no superuser, and the locale does not sort by bytes."""

    driver = "PostgreSQL"
    ending = signal.SIGQUIT

    def prepare(self):
        require(Path("/usr/share/i18n/locales/en_US").exists(), "Debian's locales")
        self.run("localedef", "--inputfile=en_US", "--charmap=UTF-8", "./en_US.UTF-8")
        self._as["env"] = os.environ | {"LOCPATH": str(self.directory)}
        self.run("initdb", "-Ddata", "--username=postgres", "--no-sync", "--locale=en_US.UTF-8")
        role = f"CREATE ROLE {self.user} LOGIN CREATEDB CREATEROLE PASSWORD '{PASSWORD}'"
        self.run("postgres", "--single", "-D", "data", "postgres", input=role)
        rule = (
            "hostssl all all all scram-sha-256 clientcert=verify-ca"
            if self.tls
            else "host all all all scram-sha-256"
        )
        (self.directory / "data/pg_hba.conf").write_text(f"local all all trust\n{rule}\n")

    def command(self):
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": self.directory,
        }
        if self.tls or self.offers_tls:
            settings |= {"ssl": "on", "ssl_ca_file": "../ca.crt"}
            settings |= {"ssl_cert_file": "../server.crt", "ssl_key_file": "../server.key"}
        return "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())

    def is_up(self):
        asking = [self.program("pg_isready"), "-q", "-h", self.directory, "-p", str(self.port)]
        return super().is_up() and subprocess.run(asking).returncode == 0

    def sql(self, statement, database="postgres"):
        place = ["-h", str(self.directory), "-p", str(self.port), "-U", "postgres", database]
        return self.run("psql", *place, "-Atc", statement).split()

    def schemas(self):
        return self.sql("SELECT datname FROM pg_database")

    def users(self):
        return self.sql("SELECT rolname FROM pg_roles")

    def opens(self, database, user, password):
        place = ["-h", self.host, "-p", str(self.port), "-U", user, database]
        command = [self.program("psql"), *place, "-c", "SELECT 1"]
        env = {"PGPASSWORD": password, "PGSSLCERT": "client.crt", "PGSSLKEY": "client.key"}
        how = self._as | {"env": env}
        return subprocess.run(command, capture_output=True, **how).returncode == 0

    def connections(self, user):
        """For each, whether it uses TLS."""
        query = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
        return [answer == "t" for answer in self.sql(f"{query} WHERE usename = '{user}'")]


class MariaDB(Database):
    driver = "MySQL"

    def prepare(self):
        self.run(
            "mariadb-install-db",
            "--no-defaults",
            f"--datadir={self.directory}/data",
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
            "--innodb-log-file-size=16M",
        )
        self._write_first_sql()

    def _write_first_sql(self):
        (self.directory / "first.sql").write_text(
            f"CREATE USER IF NOT EXISTS {self.user} IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {self.user} WITH GRANT OPTION;\n"
        )

    def command(self):
        files = {"datadir": "data", "socket": "socket", "init-file": "first.sql"}
        flags = [
            f"--bind-address={self.host}",
            f"--port={self.port}",
            "--skip-name-resolve",
            "--userstat",
            "--innodb-log-file-size=16M",
        ]
        if self.tls or self.offers_tls:
            files |= {"ssl-ca": "ca.crt", "ssl-cert": "server.crt", "ssl-key": "server.key"}
        if self.tls:
            flags.append("--require-secure-transport")
        return (
            "mariadbd",
            "--no-defaults",
            *flags,
            *(f"--{f}={self.directory}/{name}" for f, name in files.items()),
        )

    def is_up(self):
        return super().is_up() and self.sql("SELECT 1")

    def sql(self, statement, database="mysql"):
        return self.run(
            "mariadb",
            "--no-defaults",
            f"--socket={self.directory}/socket",
            "-uroot",
            "-Ne",
            statement,
            database,
        ).split()

    def schemas(self):
        return self.sql("SHOW DATABASES")

    def users(self):
        return self.sql("SELECT user FROM user")

    def connections(self, user):
        """For each since it started, whether it used TLS."""
        counts = "total_connections, total_ssl_connections"
        query = f"SELECT {counts} FROM user_statistics WHERE user = '{user}'"
        total, secure = map(int, self.sql(query, "information_schema") or (0, 0))
        return [True] * secure + [False] * (total - secure)

    def opens(self, database, user, password):
        place = [
            "-h",
            self.host,
            "-P",
            str(self.port),
            "-u",
            user,
            database,
            *["--ssl"] * self.tls,
        ]
        command = [self.program("mariadb"), "--no-defaults", *place, "-e", "SELECT 1"]
        return (
            subprocess.run(command, env={"MYSQL_PWD": password}, capture_output=True).returncode
            == 0
        )


class MySQL(MariaDB):
    """Oracle's, with partial_revokes on, as hosted services have it."""

    def program(self, name):
        return (
            str(self.directory / "mysql/bin/mysqld") if name == "mysqld" else super().program(name)
        )

    def prepare(self):
        conda.install(Cache.from_environment(), "mysql-server 8.4.*", self.directory / "mysql")
        self.run("mysqld", *self._settings(), "--initialize-insecure")
        self._write_first_sql()

    def _settings(self):
        small = "--innodb-redo-log-capacity=8M", "--performance-schema=OFF"
        return "--no-defaults", f"--datadir={self.directory}/data", *small

    def command(self):
        return (
            "mysqld",
            *self._settings(),
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.directory}/socket",
            f"--init-file={self.directory}/first.sql",
            "--partial-revokes=ON",
            "--skip-name-resolve",
            "--mysqlx=OFF",
        )


class Nats(Database):
    driver = "NATS"

    def command(self):
        flags = [
            f"--addr={self.host}",
            f"--port={self.port}",
            f"--user={self.user}",
            f"--pass={self.password}",
        ]
        if self.tls:
            flags += [
                "--tlsverify",
                "--tlscacert=ca.crt",
                "--tlscert=server.crt",
                "--tlskey=server.key",
            ]
        return "nats-server", "--jetstream", f"--store_dir={self.directory}", *flags

    def schemas(self):
        return [path.name[3:] for path in self.directory.glob("jetstream/*/streams/KV_*")]
