"""The values in a journal are as the datastore had them. These open or convert them."""

from collections.abc import Awaitable, Callable, Sequence

from hangar._features.encryption.cipher import Cipher
from hangar._features.history.journal import Journal
from hangar._features.history.plan.head import Entry
from hangar._features.history.plan.objects import Pair, StoredObject
from hangar._storage.keyspace import Page, Record


async def opened(cipher: Cipher, prefix: str, entry: Entry) -> Pair:
    async def side(value: bytes | None) -> StoredObject | None:
        if value is None:
            return None
        plain = (await cipher.plain(Record(entry.key, value), prefix)).value or b""
        return StoredObject(entry.key, plain, was_encrypted=plain != value)

    return Pair(entry.key, await side(entry.before), await side(entry.after))


async def _convert(
    journal: Journal,
    is_stale: Callable[[Record], bool],
    convert: Callable[[Page], Awaitable[Page]],
) -> None:
    def stale_in(entry: Entry) -> Page:
        return list(filter(is_stale, (Record(entry.key, value) for value in entry[1:3])))

    async def converted(entries: Sequence[Entry]) -> list[Entry]:
        stale = [record for entry in entries for record in stale_in(entry)]
        fresh = dict(zip(stale, await convert(stale) if stale else [], strict=True))

        def renewed(key: bytes, value: bytes | None) -> bytes | None:
            return fresh.get(record := Record(key, value), record).value

        return [
            e._replace(before=renewed(e.key, e.before), after=renewed(e.key, e.after))
            for e in entries
        ]

    await journal.convert(lambda entry: bool(stale_in(entry)), converted)


async def reseal(journal: Journal, cipher: Cipher) -> None:
    """As the tenant's API servers now write."""

    async def resealed(page: Page) -> Page:
        prefix = journal.head.prefix
        return await cipher.sealed([await cipher.plain(one, prefix) for one in page], prefix)

    await _convert(journal, cipher.staleness(), resealed)


async def move(journal: Journal, cipher: Cipher, prefix: str) -> None:
    """After a migration that could not keep the tenant's prefix."""
    former = journal.head.prefix
    await _convert(
        journal, cipher.is_bound_to_prefix, lambda page: cipher.moved(page, former, prefix)
    )
    journal.head.prefix = prefix
