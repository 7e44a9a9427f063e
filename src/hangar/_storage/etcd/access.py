"""etcd's users and roles.

Each change to them fails the writes that other tenants have in flight, so these functions look
first, and change only what is wrong. An account's role has its user's name or, if Kamaji
made it, its schema's.
"""

from contextlib import suppress
from typing import Any

from aetcd import rpc

from hangar._storage.base import Account
from hangar._storage.etcd.client import prefix_end
from hangar._storage.etcd.connection import ROOT, Caller
from hangar._storage.etcd.errors import AlreadyExists, EtcdError, RoleNotFound, UserNotFound


def prefix_of(schema: str) -> bytes:
    """With the closing slash, or `a` would cover `ab` too."""
    return f"/{schema}/".encode()


async def _unless(expected: type[EtcdError], etcd: Caller, method: str, request: Any) -> Any:
    with suppress(expected):
        return await etcd.call(f"auth.{method}", request)
    return None


async def _role(etcd: Caller, name: str) -> Any:
    return await _unless(RoleNotFound, etcd, "RoleGet", rpc.AuthRoleGetRequest(role=name))


async def _user(etcd: Caller, name: str) -> Any:
    return await _unless(UserNotFound, etcd, "UserGet", rpc.AuthUserGetRequest(name=name))


async def is_taken(etcd: Caller, name: str) -> bool:
    return await _user(etcd, name) is not None or await _role(etcd, name) is not None


async def _ensure_role(etcd: Caller, name: str) -> list[Any]:
    if (role := await _role(etcd, name)) is not None:
        return list(role.perm)
    await _unless(AlreadyExists, etcd, "RoleAdd", rpc.AuthRoleAddRequest(name=name))
    return []


async def _ensure_user(etcd: Caller, name: str, password: str | None = None) -> None:
    user = await _user(etcd, name)
    if user is None:
        options = rpc.UserAddOptions(no_password=password is None)
        request = rpc.AuthUserAddRequest(name=name, password=password, options=options)
        await _unless(AlreadyExists, etcd, "UserAdd", request)
    if user is None or name not in user.roles:
        await etcd.call("auth.UserGrantRole", rpc.AuthUserGrantRoleRequest(user=name, role=name))


def _permission(account: Account, kind: int = rpc.Permission.READWRITE) -> Any:
    prefix = prefix_of(account.schema)
    return rpc.Permission(permType=kind, key=prefix, range_end=prefix_end(prefix))


async def users(etcd: Caller) -> list[str]:
    return list((await etcd.call("auth.UserList", rpc.AuthUserListRequest())).users)


async def is_as_kamaji_makes_it(etcd: Caller, account: Account) -> bool:
    user, role = await _user(etcd, account.user), await _role(etcd, account.schema)
    has_role = user is not None and role is not None and account.schema in user.roles
    fenced = _permission(account, rpc.Permission.READ)
    return has_role and list(role.perm) in ([_permission(account)], [fenced])


async def grant(etcd: Caller, account: Account) -> None:
    name, wanted = account.user, _permission(account)
    if name != account.schema and await is_as_kamaji_makes_it(etcd, account):
        if list((await _role(etcd, account.schema)).perm) != [wanted]:
            await _permit(etcd, account.schema, wanted)
        return
    held = await _ensure_role(etcd, name)
    for extra in (p for p in held if (p.key, p.range_end) != (wanted.key, wanted.range_end)):
        request = rpc.AuthRoleRevokePermissionRequest(
            role=name, key=extra.key, range_end=extra.range_end
        )
        await etcd.call("auth.RoleRevokePermission", request)
    if wanted not in held:
        await _permit(etcd, name, wanted)
    await _ensure_user(etcd, name)


async def _permit(etcd: Caller, role: str, permission: Any) -> None:
    """It replaces one for the same keys."""
    request = rpc.AuthRoleGrantPermissionRequest(name=role, perm=permission)
    await etcd.call("auth.RoleGrantPermission", request)


async def make_read_only(etcd: Caller, account: Account) -> None:
    role = account.schema if await is_as_kamaji_makes_it(etcd, account) else account.user
    await _permit(etcd, role, _permission(account, rpc.Permission.READ))


async def revoke(etcd: Caller, account: Account) -> None:
    user = account.user
    if user != account.schema and await is_as_kamaji_makes_it(etcd, account):
        await etcd.call("auth.RoleDelete", rpc.AuthRoleDeleteRequest(role=account.schema))
    await _unless(UserNotFound, etcd, "UserDelete", rpc.AuthUserDeleteRequest(name=user))
    await _unless(RoleNotFound, etcd, "RoleDelete", rpc.AuthRoleDeleteRequest(role=user))


async def enable(etcd: Caller, password: str | None = None) -> None:
    """Turn authentication on. Without a password, root logs in by certificate alone."""
    await _ensure_role(etcd, ROOT)
    await _ensure_user(etcd, ROOT, password)
    await etcd.call("auth.AuthEnable", rpc.AuthEnableRequest())
