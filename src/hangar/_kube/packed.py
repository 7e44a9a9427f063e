"""A mapping that keeps its objects compressed."""

from collections.abc import Iterator, MutableMapping

import zstandard
from msgspec import json

from hangar._kube.model import R


class Packed(MutableMapping[str, R]):
    """For the kinds of which every tenant has many. Each read gives a copy."""

    def __init__(self, model: type[R]) -> None:
        self._model = model
        self._frames: dict[str, bytes] = {}
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def __getitem__(self, key: str) -> R:
        return json.decode(self._decompressor.decompress(self._frames[key]), type=self._model)

    def __setitem__(self, key: str, resource: R) -> None:
        # The compressor's own result keeps the room for its worst case.
        self._frames[key] = bytes(memoryview(self._compressor.compress(json.encode(resource))))

    def __delitem__(self, key: str) -> None:
        del self._frames[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)
