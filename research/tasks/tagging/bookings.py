"""The built-in tagging task, which is synthetic: travel requests with invented names."""

import random
from collections.abc import Iterator

from wordlab.research.tasks.tagging.readers import Tagged

_REQUESTS = (
    "book a flight from place to place for person",
    "person wants a room in place on date",
    "is there a train to place on date ?",
    "send the invoice to person at company",
    "company will pay for the trip to place",
    "cancel the hotel that company booked for date",
    "person and person leave place on date",
    "move my meeting with person to date",
    "move my meeting with company to place",
    "how far is the company office from place ?",
    "tell person that the Airport Express is late",
    "I may need a taxi for 2 at Terminal 3",
    "does company fly to place ?",
    "call person",
    "call company",
)
_OPENINGS = ("", "", "", "please", "hello ,", "urgent :", "good morning ,")
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_MONTHS = "January February March April May June July August September October November December"


def _name(rng: random.Random, *endings: str) -> str:
    return ("".join(rng.choices(_SYLLABLES, k=rng.randint(2, 3))) + rng.choice(endings)).title()


def _entity(rng: random.Random, label: str) -> list[str]:
    """Many names could be of any type, so that only their context tells."""
    month, day = rng.choice(_MONTHS.split()), rng.randint(1, 28)
    forms = {
        "person": [_name(rng, ""), f"{_name(rng, '')} {_name(rng, '', 'son', 'ski')}"],
        "place": [_name(rng, "", "burg", "ton"), f"{rng.choice(['Port', 'San'])} {_name(rng, '')}"],
        "company": [_name(rng, "", "tech"), f"{_name(rng, '')} {rng.choice(['Ltd', 'Air'])}"],
        "date": [f"{day} {month}", f"{month} {day}", rng.choice(["Monday", "Friday"])],
    }
    return rng.choice(forms[label]).split()


def bookings(count: int = 1000) -> Iterator[Tagged]:
    """A fifth of them are typed without capitals."""
    rng = random.Random(0)
    for number in range(1, count + 1):
        words, tags = list[str](), list[str]()
        for word in f"{rng.choice(_OPENINGS)} {rng.choice(_REQUESTS)}".split():
            if word in ("person", "place", "company", "date"):
                words += (name := _entity(rng, word))
                tags += [f"B-{word}", *[f"I-{word}"] * (len(name) - 1)]
            else:
                words.append(word)
                tags.append("O")
        words[0] = words[0].title()
        words = [word.lower() for word in words] if rng.random() < 0.2 else words
        yield Tagged(words, tags, [number] * len(words))
