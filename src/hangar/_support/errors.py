"""Errors meant for users. Each message names the object, the cause and the next step."""


class HangarError(Exception):
    exit_status = 1


class BadInput(HangarError):
    exit_status = 2


class NotFound(BadInput):
    pass


class TimedOut(HangarError):
    exit_status = 3


class NotReady(HangarError):
    """Ends a reconcile, and becomes the object's Ready condition."""

    def __init__(self, reason: str, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class Waiting(NotReady):
    """Time is expected to resolve it."""


class Stalled(NotReady):
    """Somebody has to act, so commands stop waiting."""


class Failed(Stalled):
    """It will not be tried again."""


def invalid(message: str) -> Stalled:
    return Stalled("InvalidSpec", message)
