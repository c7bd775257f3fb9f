"""The progress that the page shows: counts, the model's score and its learning curve."""

from typing import Any

import numpy as np

from learningmachine.errors import counted
from learningmachine.labelling.llm_check import CheckSession
from learningmachine.labelling.sample import FEWEST_TESTS
from learningmachine.labelling.session import Session
from learningmachine.reports import plots
from learningmachine.reports.number_format import percent

_TESTS_TO_ADVISE, _SMALL_GAIN = 50, 0.02


def progress_of(session: Session) -> dict[str, Any]:
    """Return the page's counts, and the model's score on the random sample."""
    if isinstance(session, CheckSession):
        return session.progress()
    pool, answers, reply = session.pool, session.answers, session.reply
    labelled = len(pool.given) + sum(key not in pool.given for key in answers.by_key)
    count = f"{labelled:,} of {len(pool.texts):,} texts have a label."
    progress = {"count": f"{counted(len(answers.by_key), 'answer')}. {count}", "note": reply.note}
    if reply.tests < FEWEST_TESTS or not reply.curve:
        done = len(session.tests)
        waiting = (
            f"A score shows after {FEWEST_TESTS} random texts. You have answered {done}. About"
            " every seventh text is a random one."
        )
        if len({*session.sample.random, *session.tests}) < FEWEST_TESTS:
            waiting = "There are too few unlabelled texts, or groups of them, for a score."
        return progress | {"score": waiting}
    metric, (size, score) = "accuracy" if pool.task.kind == "classes" else "F1", reply.curve[-1]
    low, high = (f"{end:.0%}" for end in reply.interval)
    figures = f"{percent(score)} ({low} to {high})"
    progress["score"] = f"The model's {metric} is {figures}, on {reply.tests:,} random texts."
    if len(reply.curve) > 1:
        title = "Today's random texts, for models of the first so many labels."
        curve = {"metric": metric, "points": reply.curve}
        progress["chart"] = plots.learning_curve(curve, title).address
    if reply.tests >= _TESTS_TO_ADVISE and reply.curve[0][0] <= size / 2:
        sizes, scores = np.transpose(reply.curve)
        gain = score - float(np.interp(np.log(size / 2), np.log(sizes), scores))
        progress["advice"] = (
            f"The later half of the labels gained about {100 * gain:.0f} points, so more still pay."
            if gain >= _SMALL_GAIN
            else "The later half of the labels gained under 2 points. More may have stopped paying."
        )
    return progress
