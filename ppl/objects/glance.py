"""The commonest step, worked out without an `Update`."""

from typing import Any

from ppl.model.values import plain
from ppl.objects.laws import NEVER
from ppl.objects.nodes import Bind, Function, Node, UserFunction, has_nan, weigh

State = tuple[Node, Any, Any, float]  # a node with its new value, law and log weight


def glance(site: Node, new: Any) -> tuple[float, list[State]] | None:
    """The change in log weight if a site took a new value, and the states that would go with it.

    Nothing is written. None if the value would reach beyond the site's children, change which
    models are active, or raise an error.
    """
    if site.pin:
        return None
    old, site.value = site.value, new
    try:
        lp = site.law.log_density(new)
        if site.facts and lp > NEVER:
            lp += weigh(site.facts, new)
        total, states = lp - site.lp, [(site, new, site.law, lp)]
        for child in site.children if lp > NEVER else ():
            kind, law, lp = type(child), child.law, 0.0
            if child.is_random:
                if child.dynamic or child.f or (child.pin and child.pin.missing is not None):
                    return None
                value, law = child.value, child.find_law()
                lp = law.log_density(value) + (child.pin.log_jacobian if child.pin else 0.0)
            elif child.children:
                return None
            elif (kind is Function or kind is UserFunction) and not child.dynamic:
                value = plain(child.f(*[parent.value for parent in child.parents]))
                if kind is UserFunction and has_nan(value):
                    return None
            elif kind is Bind and not child.f and site not in child.parents[:-1]:
                value = new
            else:
                return None
            if child.facts and lp > NEVER:
                lp += weigh(child.facts, value)
            total += lp - child.lp
            states.append((child, value, law, lp))
    except Exception:  # an update tells an error from a rejection
        return None
    finally:
        site.value = old
    return total, states
