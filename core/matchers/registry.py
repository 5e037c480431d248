"""The matchers by name. A matcher's module is imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from core.errors import UserError

if TYPE_CHECKING:
    from core.matchers.base import Matcher

MATCHERS = {
    "cooccurrence": "core.matchers.cooccurrence.published:Cooccurrence",
    "cooccurrence-plus": "core.matchers.cooccurrence.plus:CooccurrencePlus",
    "histogram": "core.matchers.histogram:Histogram",
    "sdalf": "core.matchers.sdalf:Sdalf",
    "ci": "core.matchers.color_invariants:ColorInvariants",
    "usl": "core.matchers.usl.matcher:Usl",
    "lomo-xqda": "core.matchers.lomo_xqda:LomoXqda",
}

SUMMARIES = {
    "cooccurrence-plus": "The most accurate. It learns how colours and textures change between your cameras.",
    "lomo-xqda": "A quick, widely used baseline that learns from your training people.",
    "cooccurrence": "The published model of visual words. It learns, and can show why it paired two pictures.",
    "usl": "Looks for what stands out about a person. It needs no labels to learn from.",
    "ci": "Compares colours in a way that lighting changes little. It learns nothing.",
    "sdalf": "A classic baseline of colours and patterns. It learns nothing.",
    "histogram": "Compares colours stripe by stripe: the quickest and the weakest.",
}
"""A one-line description of each matcher for the Upload page, in descending order of accuracy."""


def resolve_matcher_name(name: str) -> str:
    """Return the key of MATCHERS that equals `name`, ignoring case unless there is an exact match."""
    for key in (name, *MATCHERS):
        if key in MATCHERS and key.casefold() == name.casefold():
            return key
    raise UserError(f"There is no algorithm named '{name}'.", f"Choose from: {', '.join(MATCHERS)}.")


def get_matcher_type(name: str) -> type[Matcher]:
    return resolve_name(MATCHERS[resolve_matcher_name(name)])
