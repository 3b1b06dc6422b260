"""How a posterior shows itself, as text and in a notebook."""

from html import escape
from typing import TYPE_CHECKING

from ppl.inference.summary import Summary, summarise

if TYPE_CHECKING:
    from ppl.inference.posterior import Posterior

MAX_ROWS = 30
MAX_LINES = 8  # of evidence, and of the plan


def as_text(post: Posterior) -> str:
    """The verdict, the table, the evidence and the plan."""
    lines = [f"Posterior: {post.verdict}", _table(post).to_string()]
    for title, entries in _sections(post):
        lines += [title, *(f"  {entry}" for entry in entries)]
    return "\n".join(lines)


def as_html(post: Posterior) -> str:
    """The same for a notebook. Names and values are escaped."""
    colour = "--jp-success-color1, #1b7837" if post.converged else "--jp-warn-color0, #b35806"
    parts = [
        f'<p style="border-left: 4px solid var({colour}); padding-left: 0.6em">'
        f"<b>Posterior</b>: {escape(post.verdict.text)}</p>",
        _table(post)._repr_html_(),
    ]
    for title, entries in _sections(post):
        items = "".join(f"<li>{escape(entry)}</li>" for entry in entries)
        folded = f"<details><summary>{escape(title)}</summary><ul>{items}</ul></details>"
        parts.append(folded if entries else f"<div>{escape(title)}</div>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(post: Posterior) -> Summary:
    table = summarise(post, post.problem.names, MAX_ROWS + 1)
    if len(table) <= MAX_ROWS:
        return table
    shortened = Summary(table.iloc[:MAX_ROWS])
    shortened.attrs["notes"] = ["… and more rows in summary().", *table.attrs["notes"]]
    return shortened


def _sections(post: Posterior) -> list[tuple[str, list[str]]]:
    facts, sections = post.facts, []
    if post.log_evidence is not None:
        error = f" ± {post.log_evidence_error:.2g}" if post.log_evidence_error else ""
        sections.append((f"Log evidence: {post.log_evidence:.6g}{error}", list[str]()))
    evidence = _first([repr(post.describe(fact)) for fact in facts[:MAX_LINES]], len(facts))
    sections.append((f"Evidence used: {len(facts):,}" if facts else "No evidence used.", evidence))
    steps = repr(post.plan).splitlines()
    return [*sections, ("Plan", _first(steps[:MAX_LINES], len(steps)))]


def _first(lines: list[str], total: int) -> list[str]:
    return lines + [f"… and {total - len(lines):,} more"] * (total > len(lines))
