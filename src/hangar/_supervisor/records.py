"""What the supervisor stores, so that its successor can carry on. The home's format covers it."""

import shutil
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from hangar._support.address import Address
from hangar._support.files import write_private
from hangar._workload import GatewayRoute, Template, Workload


class WorkloadRecord(Struct):
    workload: Workload | None = None
    endpoint: Address | None = None
    allocated_port: int | None = None
    """Kept while another address is asked for, so that going back restores the endpoint."""
    side_ports: dict[str, int] = {}
    allocated_side_ports: dict[str, int] = {}
    reserved_ports: dict[str, int] = {}
    served: GatewayRoute = field(default=GatewayRoute(), name="attendance")
    asleep: bool = False
    former_name: str = ""
    """A link of that name leads here, as running processes have it in their arguments."""


class ReplicaRecord(Struct):
    template: Template
    ports: dict[str, int]
    has_served: bool = False
    retiring: bool = False
    standby: bool = False
    """Whether its gate stays closed, because another replica's controllers act."""


Record = TypeVar("Record", WorkloadRecord, ReplicaRecord)


def save(directory: Path, record: Record) -> None:
    write_private(directory / "record.json", msgspec.json.encode(record))


def load(directory: Path, kind: type[Record]) -> Record | None:
    """Nothing, if the directory was being made or removed when the supervisor died."""
    for draft in directory.glob(".record.json.*"):
        draft.unlink()
    try:
        return msgspec.json.decode((directory / "record.json").read_bytes(), type=kind)
    except FileNotFoundError:
        return None


def discard(directory: Path) -> None:
    (directory / "record.json").unlink(missing_ok=True)
    shutil.rmtree(directory, ignore_errors=True)
