"""YAML as Kubernetes tools read it, within limits."""

import re
from typing import Any

import yaml

from hangar._support.errors import BadInput

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> object:
        # PyYAML would read 12:30 in base 60; Kubernetes reads it as text.
        if ":" in node.value:
            return node.value
        return yaml.CSafeLoader.yaml_constructors[node.tag](self, node)


for _name in ("timestamp", "value", "binary"):
    _Loader.add_constructor(_TAG + _name, lambda _, node: node.value)
for _name in ("int", "float"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_number)


def _check_limits(content: bytes, source: str, max_values: int) -> None:
    """Measure the text as if its aliases were expanded, before building anything from it."""
    values = 0
    open_collections: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # An alias to an open collection never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_collections.pop()
            sizes[anchor] = values - values_before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH:
            raise BadInput(f"{source} nests deeper than {MAX_DEPTH} levels. Flatten it.")
        if values > max_values:
            raise BadInput(
                f"{source} holds more than {max_values:,} values once its aliases are expanded. "
                "Split it, or use fewer aliases."
            )


def load_all(content: bytes, source: str, max_values: int = MAX_VALUES) -> list[Any]:
    """The documents in `content`, without the empty ones. `source` names it in errors."""
    if len(content) > MAX_BYTES:
        raise BadInput(f"{source} is larger than {MAX_BYTES // 2**20} MiB. Split it.")
    try:
        _check_limits(content, source, max_values)
        return [document for document in yaml.load_all(content, _Loader) if document is not None]
    except yaml.MarkedYAMLError as error:
        # Not str(error): that can quote a line of a Secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{source}{line}: {error.problem}. Correct the YAML.") from error
    except (LookupError, TypeError) as error:
        raise BadInput(f"{source} has a value that does not fit its !!tag. Correct it.") from error
    except (yaml.YAMLError, ValueError) as error:
        cause = re.sub(r"\s*\n.*", "", str(error))
        raise BadInput(f"{source} is not YAML: {cause}. Save it as UTF-8 text.") from error


def dump(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def readable(document: object) -> str:
    """For a diff: keys are sorted, and each line of a text is a line of its own."""
    return yaml.dump(document, Dumper=_ReadableDumper, allow_unicode=True, width=2**20)


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go reads more as booleans and numbers than PyYAML does: y, 1e3, 0o17, 089.
        ambiguous = re.fullmatch(r"[yYnN]|[-+.]*\d[-+.\w]*", text)
        return self.represent_scalar(_TAG + "str", text, style='"' if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


class _ReadableDumper(_Dumper):
    def represent_lines(self, text: str) -> yaml.ScalarNode:
        is_block = "\n" in text
        return (
            self.represent_scalar(_TAG + "str", text, "|")
            if is_block
            else self.represent_text(text)
        )


_ReadableDumper.add_representer(str, _ReadableDumper.represent_lines)
