"""Write the zoo's sample data. Its texts and labels are model-written and model-labelled."""

import json
import random
import re
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "model_zoo" / "samples"
chance = random.Random(0)
pick = chance.choice

SLOTS = {
    "city": "oslo|lima|cairo|new york|porto|hanoi|cape town|quito|turin|perth|san diego|accra",
    "day": "today|tomorrow|tonight|on monday|on friday|next week|this weekend",
    "genre": "jazz|folk|techno|soul|reggae|baroque music|hip hop",
    "artist": "nina|the paper kites club|old harbour|mira|blue lantern|the night owls",
    "time": "six|seven thirty|noon|eight fifteen|midnight|nine",
    "party": "two|three|four|six|ten",
    "food": "thai|greek|sushi|vegan|ethiopian",
}
REQUESTS = {
    "weather": [
        "will it rain in CITY DAY",
        "will it snow in CITY DAY",
        "how warm is it in CITY",
        "what is the forecast for CITY DAY",
        "do i need a coat DAY",
    ],
    "music": [
        "play some GENRE",
        "play some GENRE by ARTIST",
        "put on ARTIST",
        "i want to hear GENRE",
    ],
    "alarm": ["wake me at TIME DAY", "set an alarm for TIME", "ring DAY at TIME"],
    "table": [
        "book a table for PARTY in CITY",
        "find a FOOD place for PARTY DAY",
        "reserve FOOD at TIME",
    ],
    "travel": [
        "find a flight to CITY DAY",
        "when is the next train to CITY",
        "get me to CITY by TIME",
    ],
}
OPINIONS = {
    "price": ["far too expensive", "the price is fair", "a real bargain"],
    "quality": ["it broke within a week", "it does the job", "it is beautifully made"],
    "service": ["nobody answered my emails", "support replied in the end", "the staff were lovely"],
    "packaging": ["the box came crushed", "the box was plain", "it was wrapped with care"],
}
SHOPS = {"north": 0.4, "harbour": 0.0, "market": -0.4, "": 0.0}
ACTORS = ["a woman", "a man", "a child", "a cook", "a farmer", "a student"]
DEEDS = ["carrying", "painting", "washing", "selling", "dropping", "fixing"]
THINGS = ["a chair", "a bicycle", "a basket", "a lamp", "a ladder", "a drum"]
MONTHS = "January February March April May June July August September October November December"
SYLLABLES = ["bel", "dor", "ka", "lin", "mar", "nu", "os", "ren", "tal", "vi"]

NOTES = [
    "WHO moved to WHERE last spring.",
    "Ask WHO (FIRM) about the invoice.",
    "FIRM hired WHO, who lives in WHERE.",
    "WHO's parcel never left WHERE!",
    "A letter from FIRM came today.",
    "We met WHO and WHO at FIRM.",
]
FIRMS = ["Bank of WHERE", "WHERE Rowing Club", "WHERE Glassworks", "Friends of WHERE Zoo"]

Row = dict[str, object]


def request() -> Row:
    intent = pick(list(REQUESTS))
    tokens, tags, command = [], [], [intent]
    for word in (
        pick(["", "", "please ", "hey "]) + pick(REQUESTS[intent]) + pick(["", "", " please"])
    ).split():
        filler = pick(SLOTS[word.lower()].split("|")).split() if word.isupper() else []
        tokens += filler or [word]
        tags += [f"{'I' if n else 'B'}-{word.lower()}" for n in range(len(filler))] or ["O"]
        command += [f"{word.lower()}:", *filler] if filler else []
    parts = {"text": tokens, "intent": [intent], "slots": tags, "command": command}
    return {column: " ".join(words) for column, words in parts.items()}


def review() -> Row:
    moods = {topic: chance.randrange(3) for topic in chance.sample(list(OPINIONS), pick([1, 2, 2]))}
    shop, days = pick(list(SHOPS)), chance.randint(1, 14)
    stars = 2.2 + 1.2 * sum(moods.values()) / len(moods) + SHOPS[shop] - days / 14
    return {
        "review": pick([", and ", ". Also, "]).join(OPINIONS[t][m] for t, m in moods.items()) + ".",
        "shop": shop,
        "delivery_days": days if chance.random() > 0.1 else "",
        "stars": round(min(5, max(1, stars)), 1),
        "topics": ",".join(sorted(moods)),
    }


def pair() -> Row:
    actor, deed, thing = pick(ACTORS), pick(DEEDS), pick(THINGS)
    other_deed = pick([other for other in DEEDS if other != deed])
    relation, second, similarity = pick(
        [
            ("follows", f"someone is {deed} {thing}", 4.5),
            ("follows", f"{actor} is {deed} something", 4.0),
            ("contradicts", f"nobody is {deed} {thing}", 3.0),
            ("contradicts", f"{actor} is not {deed} {thing}", 3.5),
            ("unrelated", f"{pick(ACTORS)} is {other_deed} {pick(THINGS)}", 1.5),
            ("unrelated", f"someone is {other_deed} something", 1.0),
        ]
    )
    first = f"{actor} is {deed} {thing}"
    return {"first": first, "second": second, "relation": relation, "similarity": similarity}


def invented_name() -> str:
    return "".join(chance.sample(SYLLABLES, pick([2, 3]))).title()


def question() -> Row:
    town = invented_name()
    facts = [
        (f"When was {town} founded?", f"{town} was founded in ", str(chance.randint(1100, 1900))),
        (f"Which river runs through {town}?", "Through it runs the river ", invented_name()),
        (f"What is {town} known for?", "It is known for ", pick(["wool", "blue glass", "salt"])),
        (f"How high does {town} lie?", "The town lies at ", f"{chance.randint(5, 900)} metres"),
    ]
    chance.shuffle(facts)
    sentences, asked = [f"{lead}{answer}. " for _, lead, answer in facts], chance.randrange(4)
    return {
        "question": facts[asked][0],
        "passage": "".join(sentences).strip(),
        "answer": facts[asked][2],
        "answer_start": len("".join(sentences[:asked]) + facts[asked][1]),
    }


def date() -> Row:
    year, month, day = chance.randint(2015, 2026), chance.randint(1, 12), chance.randint(1, 28)
    name = MONTHS.split()[month - 1]
    written = pick([f"{day} {name} {year}", f"{name} {day}, {year}", f"{day} {name[:3]} {year}"])
    return {"date": written, "iso": f"{year} {month:02} {day:02}"}


def note() -> Row:
    """The name of a place may lie within that of an organisation."""
    text, spans = "", []
    for word in re.split(r"(WHO|WHERE|FIRM)", pick(NOTES)):
        start, city = len(text), pick(SLOTS["city"].split("|")).title()
        if word == "FIRM":
            before, after = pick(FIRMS).split("WHERE")
            spans.append([start, start + len(before + city + after), "organisation"])
            text, word, start = text + before, "WHERE", start + len(before)
        else:
            after = ""
        name = {"WHO": invented_name(), "WHERE": city}.get(word)
        spans += (
            [[start, start + len(name), "person" if word == "WHO" else "place"]] if name else []
        )
        text += (name or word) + after
    return {"text": text, "spans": json.dumps(spans)}


SERVICES = ["parking permit", "library card", "bus pass", "dog licence", "pool ticket", "bin"]
HELP = {
    "Apply for a THING at the town hall, or on our website.": [
        "how do i get a THING",
        "where can i apply for a THING",
        "i need a new THING",
    ],
    "A THING costs twelve euros a year, which you can pay by card.": [
        "how much is a THING",
        "what does the THING cost",
        "is there a fee for my THING",
    ],
    "Report a lost or stolen THING by phone, and we will send another.": [
        "i lost my THING",
        "someone stole our THING",
        "i cannot find my THING",
    ],
    "To cancel a THING, write to us a month before it ends.": [
        "how do i cancel my THING",
        "i no longer want the THING",
        "can i give my THING back",
    ],
}


def faq() -> Row:
    answer, thing = pick(list(HELP)), pick(SERVICES)
    asked = pick(["", "hello, ", "please help: "]) + pick(HELP[answer])
    return {"question": asked.replace("THING", thing), "answer": answer.replace("THING", thing)}


SAMPLES: dict[str, tuple[Callable[[], Row], int]] = {
    "requests": (request, 400),
    "reviews": (review, 400),
    "pairs": (pair, 400),
    "questions": (question, 200),
    "dates": (date, 800),
    "notes": (note, 300),
    "faq": (faq, 150),
}

for sample, (make_row, count) in SAMPLES.items():
    lines = {"\t".join(make_row()): None}
    while len(lines) <= count:
        lines["\t".join(map(str, make_row().values()))] = None
    (FOLDER / f"{sample}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")
