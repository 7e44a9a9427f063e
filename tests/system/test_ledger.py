"""The batches of etcd accounts, with a small batch size, against a real etcd."""

import asyncio

import pytest

from hangar._storage.base import Owner, Settings
from hangar._storage.etcd import access, ledger
from hangar._storage.etcd.driver import EtcdDriver
from hangar._support.errors import HangarError


@pytest.fixture
def with_driver(external, monkeypatch):
    monkeypatch.setattr(ledger, "BATCH", 4)
    external.enable_auth()

    async def run(scenario):
        settings = Settings("external", [external.endpoint], external.ca.pair, external.root)
        driver = EtcdDriver(settings)
        try:
            await scenario(driver)
        finally:
            await driver.close()

    return lambda scenario: asyncio.run(run(scenario))


def owner(number):
    return Owner(f"uid-{number}", f"default/tenant-{number}")


def users(etcd):
    return set(etcd.ctl("user", "list").stdout.split()) - {"root"}


def test_running_out_of_spares_refills_and_revokes_in_one_go(external, with_driver):
    async def scenario(driver):
        accounts = [await driver.claim(owner(number), None, None) for number in range(4)]
        first_batch = {account.user for account in accounts}
        assert users(external) == first_batch

        await driver.release(owner(0), keep_data=False)
        await driver.maintain()
        assert users(external) == first_batch
        late_write = f"/{accounts[0].schema}/late"
        external.ctl("put", late_write, "by a certificate that still works")

        await driver.claim(owner(4), None, None)
        assert users(external) & first_batch == first_batch - {accounts[0].user}
        assert len(users(external) - first_batch) == 4
        assert not external.ctl("get", late_write).stdout

    with_driver(scenario)


def test_a_retired_account_is_revoked_when_its_time_is_up(external, with_driver, monkeypatch):
    async def scenario(driver):
        staying, leaving = [await driver.claim(owner(n), None, None) for n in range(2)]
        await driver.release(owner(1), keep_data=False)
        monkeypatch.setattr(ledger, "REVOKE_WITHIN_SECONDS", 0)
        await driver.maintain()
        assert staying.user in users(external) and leaving.user not in users(external)

    with_driver(scenario)


def test_a_tenant_that_another_manager_brings_back_during_a_batch_keeps_its_data(
    external, with_driver, monkeypatch
):
    async def scenario(driver):
        async def overtaken(*arguments):
            await other.share(owner(1), account)
            external.ctl("put", key, "copied back")
            await revoke(*arguments)

        account, revoke = await driver.claim(owner(1), None, None), access.revoke
        key, other = f"/{account.schema}/a", EtcdDriver(driver.settings)
        await driver.release(owner(1), keep_data=False)
        monkeypatch.setattr(access, "revoke", overtaken)
        await driver.maintain()
        await other.close()
        assert "copied back" in external.ctl("get", key).stdout and account.user in users(external)

    with_driver(scenario)


def test_an_interrupted_batch_is_finished_and_leaks_nothing(external, with_driver, monkeypatch):
    async def killed(*_):
        raise InterruptedError

    async def scenario(driver):
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(access, "_ensure_user", killed)
            await driver.maintain()
        roles = set(external.ctl("role", "list").stdout.split()) - {"root"}
        accounts = [await driver.claim(owner(number), None, None) for number in range(4)]
        assert {account.user for account in accounts} == roles == users(external)

    with_driver(scenario)


def test_a_role_that_was_widened_is_narrowed_again(external, with_driver):
    async def scenario(driver):
        account = await driver.claim(owner(0), "mine", None)
        before = external.ctl("role", "get", account.user).stdout
        external.ctl("role", "grant-permission", "--prefix", account.user, "readwrite", "/")
        assert external.ctl("role", "get", account.user).stdout != before
        assert await driver.account_of(owner(0)) == account
        assert external.ctl("role", "get", account.user).stdout != before, "a read writes nothing"
        await driver.grant(account)
        assert external.ctl("role", "get", account.user).stdout == before

    with_driver(scenario)


def test_closing_a_driver_fails_its_calls_without_cancelling_their_tasks(with_driver):
    async def scenario(driver):
        call = asyncio.create_task(driver.account_of(owner(0)))
        await asyncio.sleep(0)
        await driver.close()
        with pytest.raises(HangarError):
            await call

    with_driver(scenario)
