"""Groups that import a command only when it runs, since the command line starts often."""

import difflib
import importlib
from collections.abc import Mapping
from typing import Any, cast

import click

_USUAL_NAMES = {
    **dict.fromkeys(("get", "ls", "ps"), "list"),
    **dict.fromkeys(("status", "show", "inspect"), "describe"),
    **dict.fromkeys(("rm", "remove", "destroy"), "delete"),
    **dict.fromkeys(("use-context", "switch", "config", "export"), "use"),
    "rollout": "restart",
    "exec": "kubectl",
}
"""What kubectl, kind and Docker call it."""


class LazyGroup(click.Group):
    def __init__(
        self, *arguments: Any, sections: Mapping[str, Mapping[str, str]], **settings: Any
    ) -> None:
        """Under each title, `sections` has the commands' names and their `module:function`.
        Those under an empty title are hidden."""
        super().__init__(*arguments, **settings)
        self._sections = sections
        self._places = {name: place for own in sections.values() for name, place in own.items()}

    def list_commands(self, context: click.Context) -> list[str]:
        return [name for title, own in self._sections.items() if title for name in own]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self._places:
            return None
        module, _, function = self._places[name].partition(":")
        return cast(click.Command, getattr(importlib.import_module(f"hangar.{module}"), function))

    def resolve_command(
        self, context: click.Context, arguments: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, known = arguments[0], self.list_commands(context)
        if name == "help":
            return self.resolve_command(context, [*arguments[1:], "--help"])
        if name in self._places or name.startswith("-") or context.resilient_parsing:
            return super().resolve_command(context, arguments)
        close = difflib.get_close_matches(_USUAL_NAMES.get(name, name), known, 1)
        advice = "".join(f" Did you mean {one!r}?" for one in close)
        raise click.UsageError(f"No such command {name!r}.{advice}", context)

    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for title, own in self._sections.items():
            commands = {name: self.get_command(context, name) for name in own if title}
            if rows := [(n, c.get_short_help_str(200)) for n, c in commands.items() if c]:
                with formatter.section(title):
                    formatter.write_dl(rows)
