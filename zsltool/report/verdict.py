"""An explanation in words."""

from zsltool.report.content import Explanation, Trait

_LITTLE, _NEARLY_ALL = 0.1, 0.95
_SPREAD = ", by small differences in several"


def spoken(name: str) -> str:
    """`has_wing_color::blue` is "wing color: blue"."""
    return name.removeprefix("has_").replace("::", ": ").replace("_", " ")


def verdict(explanation: Explanation) -> str:
    """What decided between the prediction and the runner-up."""
    lead = explanation.lead
    if explanation.is_none:
        return "The photograph is too unlike every class, so no trait is given as a reason."
    if explanation.is_remembered:
        return "You gave this class to this photograph, or to one very like it, and the run remembers that."
    if lead.decided_by == "handicap":
        is_for_photographs = explanation.runner_up.seen and not explanation.predicted.seen
        return "The handicap (γ) decided. The photograph is more like the runner-up, but " + (
            "classes with training photographs are marked down, because the model favours them."
            if is_for_photographs
            else "that class is marked down more, to keep a balance between known and new classes."
        )
    if explanation.why_no_traits:
        return f"The overall look decided. {explanation.why_no_traits}"
    if lead.traits < -_LITTLE * lead.look:
        return "The overall look decided, against the traits: together they favour the runner-up."
    if lead.traits_share < _LITTLE:
        return "The overall look decided. The traits account for little or none of the lead over the runner-up."
    spread = "" if any(trait.evidence > 0 for trait in (*explanation.traits, *explanation.lacking)) else _SPREAD
    if lead.traits_share > _NEARLY_ALL:
        return f"The traits in the photograph are enough to account for the lead over the runner-up{spread}."
    share = round(100 * lead.traits_share, -1)
    return (
        f"Traits account for about {share:.0f}% of the lead over the runner-up{spread}. The rest is the overall look."
    )


def expected_by(explanation: Explanation, trait: Trait) -> str:
    """The name of the candidate that has more of this trait."""
    first, second = (value or 0 for value in trait.expected)
    return (explanation.predicted if first >= second else explanation.runner_up).name
