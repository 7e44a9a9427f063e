import re
from ipaddress import IPv4Network, IPv6Network
from typing import NamedTuple

Network = IPv4Network | IPv6Network

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Raises ValueError."""
        match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([-.a-z0-9]+)):([0-9]{1,5})", text)
        if not (match and 0 < int(match[3]) < 2**16):
            raise ValueError("it is not like HOST:PORT")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self}"
