"""Tenants whose databases Kamaji and an older kine have made."""

import json
import secrets

import pytest

from hangar._kube.objects import CONFIG_MAP, SECRET, encode_data

from harness import names, tenant_manifest
from harness.databases import PASSWORD

# The types of id, name and the revisions.
FORMER_TABLES = [
    ("postgres", "SERIAL", "VARCHAR(630)", "INTEGER"),
    ("postgres", "BIGSERIAL", "VARCHAR(630)", "BIGINT"),
    ("maria", "INTEGER AUTO_INCREMENT", "VARCHAR(630) CHARACTER SET utf8mb4", "INTEGER"),
    ("maria", "BIGINT UNSIGNED AUTO_INCREMENT", "VARCHAR(630) CHARACTER SET ascii", "BIGINT"),
]


def make_database(server, id_type, name_type, revision_type):
    """Returns its name, which is also its user's."""
    schema = f"team_{secrets.token_hex(4)}"
    on_postgres = server.driver == "PostgreSQL"
    blob = "BYTEA" if on_postgres else "MEDIUMBLOB"
    server.sql(f"CREATE DATABASE {schema}")
    server.sql(
        f"CREATE TABLE kine (id {id_type} PRIMARY KEY, name {name_type}, created INTEGER, "
        f"deleted INTEGER, create_revision {revision_type}, prev_revision {revision_type}, "
        f"lease INTEGER, value {blob}, old_value {blob});"
        "CREATE INDEX kine_name_index ON kine (name);"
        "CREATE UNIQUE INDEX kine_name_prev_revision_uindex ON kine (name, prev_revision)",
        schema,
    )
    if on_postgres:
        grants = (
            f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}';"
            f"ALTER DATABASE {schema} OWNER TO {schema}; ALTER TABLE kine OWNER TO {schema}"
        )
    else:
        grants = (
            f"CREATE USER {schema} IDENTIFIED BY '{PASSWORD}';GRANT ALL ON {schema}.* TO {schema}"
        )
    server.sql(grants, schema)
    return schema


def store_config_map(server, schema, prefix, name):
    value = json.dumps(CONFIG_MAP.new(f"default/{name}"))
    row = f"'{prefix}/configmaps/default/{name}', 1, 0, 0, 0, 0, '{value}'"
    columns = "name, created, deleted, create_revision, prev_revision, lease, value"
    server.sql(f"INSERT INTO kine ({columns}) VALUES ({row})", schema)


def adopt(hangar, store, schema, replicas=0, flags=()):
    """By its Secret, as a backup tool brings a tenant back. Processes have no other way in."""
    config = {"DB_SCHEMA": schema, "DB_USER": schema, "DB_PASSWORD": PASSWORD}
    data = encode_data({name: text.encode() for name, text in config.items()})
    labels = {names.PROJECT_LABEL: "kamaji"}
    hangar.hub.apply(
        SECRET, SECRET.new("default/t-datastore-config", {"labels": labels}, data=data)
    )
    deployment = {"extraArgs": {"apiServer": [*flags]}}
    hangar.apply(tenant_manifest("t", replicas, dataStore=store, deployment=deployment))
    assert hangar.schema("t") == schema


def config_maps(hangar):
    listed = hangar.client("t").list(CONFIG_MAP, "default")["items"]
    return {item["metadata"]["name"] for item in listed}


@pytest.mark.parametrize("table", FORMER_TABLES, ids=lambda table: f"{table[0]}-{table[3]}")
def test_a_former_table_sorts_by_bytes_and_has_room_for_revisions(hangar, table):
    store, *types = table
    schema = make_database(server := hangar.servers[store], *types)
    adopt(hangar, store, schema)
    keys = ["/a/B", "/a/b", "/a/b-c", "/a/b.a", "/a/z", "/a0"]
    for number, key in enumerate(reversed(keys), 2**32):
        row = f"{number}, '{key}', {number}, {2**32}"
        server.sql(
            f"INSERT INTO kine (id, name, create_revision, prev_revision) VALUES ({row})", schema
        )
    in_range = "SELECT name FROM kine WHERE name >= '/a/' AND name < '/a0' ORDER BY name"
    assert server.sql(in_range, schema) == keys[:-1]


@pytest.mark.parametrize("prefix", ["/registry", "/theirs"])
def test_it_has_its_objects(hangar, prefix):
    store, *types = FORMER_TABLES[0]
    schema = make_database(server := hangar.servers[store], *types)
    store_config_map(server, schema, prefix, "precious")
    adopt(hangar, store, schema, 1, [] if prefix == "/registry" else ["--etcd-prefix=theirs/"])
    assert "precious" in config_maps(hangar)


def test_kamajis_grant_stops_matching_other_databases(hangar):
    store, *types = FORMER_TABLES[-1]
    schema = make_database(server := hangar.servers[store], *types)
    adopt(hangar, store, schema)
    similar = schema.replace("_", "x")
    hangar.put(tenant_manifest("other", dataStore=store, dataStoreSchema=similar))
    assert server.opens(schema, schema, PASSWORD)
    assert not server.opens(similar, schema, PASSWORD)
