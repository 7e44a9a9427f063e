"""etcd's errors, as types.

etcd gives many errors one gRPC code, and tells them apart by a fixed description. Its own client
looks that up in a table (api/v3rpc/rpctypes), and so does this one.
"""


class EtcdUnreachable(Exception):
    def __init__(self, endpoint: str, cause: str) -> None:
        super().__init__(f"{endpoint}: {cause}")
        self.cause = cause


class EtcdError(Exception):
    """etcd refused."""

    @property
    def cause(self) -> str:
        return str(self).removeprefix("etcdserver: ")


class NotLoggedIn(EtcdError):
    """Logging in, or doing so again, might help."""


class PermissionDenied(NotLoggedIn):
    pass


class UserNotFound(NotLoggedIn):
    pass


class StaleAuth(NotLoggedIn):
    """Somebody changed a user or role while the request was on its way."""


class WrongPassword(EtcdError):
    pass


class AuthNotEnabled(EtcdError):
    pass


class RoleNotFound(EtcdError):
    pass


class LeaseNotFound(EtcdError):
    pass


class AlreadyExists(EtcdError):
    pass


class Compacted(EtcdError):
    pass


class NoSpace(EtcdError):
    pass


class IsLearner(EtcdError):
    pass


_TYPES: dict[str, type[EtcdError]] = {
    "user name is empty": NotLoggedIn,
    "invalid auth token": NotLoggedIn,
    "permission denied": PermissionDenied,
    "user name not found": UserNotFound,
    "revision of auth store is old": StaleAuth,
    "revision in header is old": StaleAuth,
    "authentication failed, invalid user ID or password": WrongPassword,
    "authentication failed, password was given for no password user": WrongPassword,
    "authentication is not enabled": AuthNotEnabled,
    "role name not found": RoleNotFound,
    "requested lease not found": LeaseNotFound,
    "user name already exists": AlreadyExists,
    "role name already exists": AlreadyExists,
    "mvcc: required revision has been compacted": Compacted,
    "mvcc: database space exceeded": NoSpace,
    "rpc not supported for learner": IsLearner,
}


def type_of(description: str) -> type[EtcdError] | None:
    """Some calls pass on the auth store's own error, which has another prefix."""
    return _TYPES.get(description.removeprefix("etcdserver: ").removeprefix("auth: "))
