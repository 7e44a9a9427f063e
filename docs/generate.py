"""Writes the two reference pages from the code. `make docs` runs it."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

import click

from hangar._cli.main import hangar
from hangar._kube.objects import Object
from hangar._manager import manifests

_NOTICE = "`make docs` writes this page from the code."


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _command(command: click.Command, context: click.Context) -> Iterator[str]:
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    text = inspect.cleandoc(command.help or "").replace("\b\n", "")
    yield f"\n## {context.command_path}\n\n`{usage}`\n\n{text}"
    options = [one for one in command.params if isinstance(one, click.Option)]
    if records := list(filter(None, (one.get_help_record(context) for one in options))):
        yield "\n| Option | Description |\n|---|---|"
        yield from (f"| `{_cell(flags)}` | {_cell(help)} |" for flags, help in records)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (child := command.get_command(context, name)) and not child.hidden:
                yield from _command(child, click.Context(child, context, name))


def commands() -> Iterator[str]:
    yield f"# Command reference\n\n[The command line](cli.md) has the overview. {_NOTICE}"
    yield from _command(hangar, click.Context(hangar, info_name="hangar"))


def _type(schema: Object) -> str:
    if "enum" in schema and len(schema["enum"]) < 10:
        return ", ".join(f"`{value}`" for value in schema["enum"] if value)
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type(schema['additionalProperties'])}"
    return schema.get(
        "type", "integer or string" if "x-kubernetes-int-or-string" in schema else "any"
    )


def _fields(schema: Object, prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        notes = ["Required."] * (name in schema.get("required", ()))
        notes += [field.get("description", "")]
        if "default" in field and not isinstance(field["default"], dict):
            notes.append(f"Default: `{json.dumps(field['default'])}`.")
        notes += _rules(field)
        if prefix or name in ("spec", "status"):
            yield f"| `{prefix}{name}` | {_type(field)} | {_cell(' '.join(notes))} |"
        if name != "conditions":
            yield from _fields(
                field.get("items", field), f"{prefix}{name}{'[]' * ('items' in field)}."
            )


def _rules(schema: Object) -> list[str]:
    return [
        f"Validation: {rule['message']}." for rule in schema.get("x-kubernetes-validations", ())
    ]


def resources() -> Iterator[str]:
    yield f"# Resource reference\n\n`kubectl explain` shows the same. {_NOTICE}"
    for crd in manifests.crds(nodes=True):
        spec, (version,) = crd["spec"], crd["spec"]["versions"]
        schema = version["schema"]["openAPIV3Schema"]
        scope = "namespaced" if spec["scope"] == "Namespaced" else "cluster-wide"
        yield f"\n## {spec['names']['kind']}\n\n`{spec['group']}/{version['name']}`, {scope}."
        yield " ".join([schema["description"], *_rules(schema)])
        yield "\n| Field | Type | Description |\n|---|---|---|"
        yield from _fields(schema, "")


def pages() -> dict[str, str]:
    lines = {"reference/commands.md": commands(), "reference/resources.md": resources()}
    return {name: "\n".join(its) + "\n" for name, its in lines.items()}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parent / name).write_text(text)
