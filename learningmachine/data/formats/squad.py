"""SQuAD 1.1 and 2.0: articles of paragraphs of questions."""

from collections.abc import Iterator
from typing import Any

from learningmachine.data.formats.sheet import Record, Request, Sheet
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError

_COLUMNS = ["id", "title", "question", "passage", "answer", "answer_start"]
_OTHER_NAMES = {"context": "passage", "paragraph": "passage", "answers": "answer"}


def read_squad(articles: Any, request: Request) -> Sheet:
    """Each question becomes a row, numbered from 1. Its answers and their starts are lists."""
    wanted = map(fold, request.wanted.inputs + request.wanted.labels)
    renamed = {_OTHER_NAMES[name]: name for name in wanted if name in _OTHER_NAMES}
    return Sheet([renamed.get(name, name) for name in _COLUMNS], _questions(articles, request))


def _questions(articles: Any, request: Request) -> Iterator[Record]:
    number = 1
    try:
        for article in articles:
            for paragraph in article["paragraphs"]:
                for question in paragraph["qas"]:
                    given = [] if question.get("is_impossible") else question.get("answers")
                    answers = [
                        given and [a[key] for a in given] for key in ("text", "answer_start")
                    ]
                    about = [question.get("id"), article.get("title")]
                    yield number, [*about, question["question"], paragraph["context"], *answers]
                    number += 1
    except (KeyError, TypeError, AttributeError) as error:
        fault = f"lacks the key {error}" if isinstance(error, KeyError) else "is laid out otherwise"
        raise UserError(
            f"{request.source}: question {number} {fault}. SQuAD has `data`, a list of articles"
            " with `paragraphs`, each with a `context` and its `qas`."
        ) from None
