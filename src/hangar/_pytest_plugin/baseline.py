"""The state that hangar_clean_cluster returns to: the cluster as wider fixtures have left it."""

from contextlib import suppress

from hangar._sdk.tenant import Tenant
from hangar._support.errors import HangarError


class Baseline:
    def __init__(self, tenant: Tenant) -> None:
        self.is_outdated = True
        """Whether a fixture of a wider scope than a test has been set up or torn down since."""
        self.is_dirty = False
        """Whether a test has run since."""
        self._tenant = tenant
        self._label = ""

    def take(self) -> None:
        if self.is_outdated:
            former, self._label = self._label, self._tenant.checkpoint()
            self.is_outdated = self.is_dirty = False
            if former:
                self._tenant.delete_checkpoint(former)

    def restore(self) -> None:
        if self.is_dirty and self._label:
            self._tenant.reset(self._label)
            self.is_dirty = False

    def close(self) -> None:
        """A tenant that outlives the run is left clean, and without our checkpoint."""
        if self._label and not self._tenant._is_temporary:
            with suppress(HangarError):
                self.restore()
                self._tenant.delete_checkpoint(self._label)
