"""Rasa's NLU training data: YAML with examples for each intent, and entities marked in them."""

import logging
import re
from collections.abc import Iterator
from typing import Any

import yaml

from learningmachine.data.formats.json_rows import parse_json_value
from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.table import Fault
from learningmachine.errors import UserError, first_line, quoted

log = logging.getLogger(__name__)

# [text](entity), [text](entity:synonym), [text]{"entity": ...} or [text][{"entity": ...}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^():]+)(?::[^()]+)?\)|(\{[^{}]+\}|\[\s*\{[^\[\]]+\]))")
_OTHER_KINDS = ("rules", "stories", "responses", "intents", "pipeline", "policies", "nlu")

COLUMNS = ("text", "intent", "spans")


def has_nlu(text: str) -> bool:
    """Return whether a YAML file's text has Rasa's examples."""
    return bool(re.search(r"""^["']?nlu["']? *:""", text, re.MULTILINE))


def read_rasa(lines: Iterator[str], request: Request) -> Sheet:
    """Read each example as a row, and skip synonyms, patterns and lookup tables."""
    try:
        # Nodes know their lines, and keep an intent such as `no` as it is spelt.
        root = yaml.compose("".join(lines), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        raise UserError(
            f"{request.source}{f':{mark.line + 1}' if mark else ''}: this is not valid YAML:"
            f" {problem or first_line(error)}. Correct it."
        ) from None
    items = _child(root, "nlu")
    if not (items and items.value) and any(_child(root, kind) for kind in _OTHER_KINDS):
        log.info("%s: this file of Rasa's has no examples under `nlu`.", request.source)
        return Sheet(list(COLUMNS), iter([]))
    if not isinstance(items, yaml.SequenceNode):
        raise UserError(
            f"{request.source}: YAML is read as Rasa's training data, which has a list of intents"
            " under `nlu`. Name such a file, or a table."
        )
    # An alias gives the same node again, and its examples only once.
    return Sheet(list(COLUMNS), _intent_rows(list(dict.fromkeys(items.value))), definite_lists=True)


def _child(node: yaml.Node | None, key: str) -> Any:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in pairs if name.value == key), None)


def _intent_rows(items: list[yaml.Node]) -> Iterator[Record]:
    for item in items:
        intent, examples = _child(item, "intent"), _child(item, "examples")
        if intent is None:
            continue
        if not isinstance(intent, yaml.ScalarNode) or examples is None:
            yield Fault(item.start_mark.line + 1, "an intent needs a name and its `examples`.")
            continue
        for line, example in _examples(examples):
            if example is None:
                yield Fault(line, "this is no example. Write each on a line that starts with `- `.")
            else:
                yield _parse_example(line, example.strip(), intent.value)


def _examples(node: yaml.Node) -> Iterator[tuple[int, str | None]]:
    """Yield the line and text of each of an intent's examples, with None for a malformed one."""
    if isinstance(node, yaml.ScalarNode):
        first = node.start_mark.line + 1 + (node.style == "|")
        for line, text in enumerate(map(str.strip, node.value.split("\n")), first):
            if text and not text.startswith("#"):
                yield line, text[1:] if text.startswith("-") else None
        return
    for example in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        text_node = _child(example, "text") or example
        is_text = isinstance(text_node, yaml.ScalarNode)
        yield example.start_mark.line + 1, text_node.value if is_text else None


def _parse_example(line: int, example: str, intent: str) -> Record:
    text, spans, consumed = "", [], 0
    for match in _ENTITY.finditer(example):
        text, consumed = text + example[consumed : match.start()], match.end()
        marks = [{"entity": match[2]}] if match[2] else parse_json_value(match[3])
        for mark in marks if isinstance(marks, list) else [marks]:
            if not isinstance(mark, dict) or not isinstance(mark.get("entity"), str):
                return Fault(
                    line, f'{quoted(match[0])} names no entity. Write [text]{{"entity": "name"}}.'
                )
            edges = {"start": len(text), "end": len(text + match[1])}
            spans.append(edges | {"label": mark["entity"], "text": match[1]})
        text += match[1]
    return line, [text + example[consumed:], intent, spans]
