"""The verdict on a run, in plain words, and the ways out of an error."""

import math

from ppl.errors import ImpossibleEvidence, SearchExhausted, Unsupported
from ppl.live.cards import Data
from ppl.live.epoch import Draws, Epoch
from ppl.live.pace import FIRST_DRAWS
from ppl.live.run import APART, Run
from ppl.live.steps import from_log
from ppl.live.wording import describe, explain
from ppl.model.conditions import Equals
from ppl.model.evidence import CONDITION

SLOW_START = 2.0  # seconds of preparing after which the wait is explained
RECENT = 200  # draws over which the acceptance rate is taken
MAX_CONFLICT = 8  # observations listed


def status(run: Run, epoch: Epoch, now: float, rate: float | None) -> Data:
    """The line under the toolbar. `rate` is the draws a second of all chains."""
    draws = epoch.draws
    facts = {
        "epoch": epoch.number,
        "running": run.running,
        "stale": draws is None or epoch.error is not None,
        "conflict": [],
        "remedies": [],
    }
    if epoch.error is not None:
        return facts | {"level": "error"} | _failure(run, epoch, epoch.error)
    if draws is None:
        slow = now - epoch.began > SLOW_START and run.running
        why = "The first use of a method compiles it, once. A large model takes time too." * slow
        return facts | {
            "level": "wait",
            "title": "Preparing" if run.running else "Paused",
            "detail": why,
        }
    level, title, detail = _verdict(run, epoch, draws)
    if run.closed:
        title, detail = "Closed", f"{title}. {detail}"
    words = {"level": level, "title": title, "detail": detail}
    counts = {"draws": draws.made * epoch.settings.chains, "stride": draws.stride, "rate": rate}
    return facts | words | counts | {"acceptance": _acceptance(epoch, draws)}


def _verdict(run: Run, epoch: Epoch, draws: Draws) -> tuple[str, str, str]:
    paused = "" if run.running else "Paused"
    if draws.warming:
        again = " again, more carefully" * bool(epoch.retunes)
        progress = f"{draws.warm_made:,} of {epoch.warmup:,} draws, which will not count"
        return "wait", f"{paused} in the warm-up" if paused else f"Warming up{again}", progress
    if epoch.review is None:
        return "wait", paused or "Sampling", ""
    verdict = epoch.review.verdict
    detail = verdict.text.removeprefix("not converged: ").removeprefix("converged: ")
    if draws.posterior.exact:
        return "good", "Exact", "no sampling, and so no Monte Carlo error"
    if verdict.converged:
        return "good", "Converged" if epoch.sampler else "Finished", detail
    if epoch.ending:
        return "bad", "Gave up" if epoch.ending == "gave up" else "Not to be trusted", detail
    troubled = verdict.divergences or verdict.rhat > APART or "stuck" in verdict.text
    if troubled and epoch.review.draws.made >= FIRST_DRAWS:
        return "bad", "Not converged" if paused or verdict.divergences else "Mixing poorly", detail
    return "wait", "Paused, not converged" if paused else "Sampling", detail


def _acceptance(epoch: Epoch, draws: Draws) -> float | None:
    if epoch.sampler is None or "acceptance_rate" not in draws.posterior.trace.stat_names:
        return None
    rates = [b.stats["acceptance_rate"][-RECENT:].mean() for b in draws.posterior.trace.batches]
    return float(sum(rates) / len(rates))


def _failure(run: Run, epoch: Epoch, error: Exception) -> Data:
    last = run.edit.done[-1].text if run.edit.done else None
    undo = [_remedy(f"Undo {last}", "undo")] if last and last == epoch.text else []
    if isinstance(error, ImpossibleEvidence) and error.conflict:
        texts = [describe(handle.fact, run.catalogue) for handle in error.conflict]
        newest = max(error.conflict, key=lambda handle: handle.serial)
        label = f"Switch off {describe(newest.fact, run.catalogue)}"
        more = [f"and {len(texts) - MAX_CONFLICT:,} more"] * (len(texts) > MAX_CONFLICT)
        return {
            "title": "Impossible evidence",
            "detail": "These cannot all hold:" if len(texts) > 1 else "This can never hold:",
            "conflict": texts[:MAX_CONFLICT] + more,
            "remedies": undo or [_remedy(label, "switch", evidence=newest.serial, enabled=False)],
        }
    remedies = undo or [_remedy("Try again", "reset")]
    title = "No state fits" if isinstance(error, ImpossibleEvidence | SearchExhausted) else "Error"
    if isinstance(error, Unsupported) and epoch.settings.method != "auto":
        title, remedies = (
            "Not with this method",
            [*undo, _remedy("Use Automatic", "configure", method="auto")],
        )
    return {"title": title, "detail": explain(error), "remedies": remedies}


def _remedy(label: str, command: str, **args: object) -> Data:
    return {
        "label": label if len(label) < 50 else f"{label[:48]}…",
        "command": command,
        "args": args,
    }


def likelihood(epoch: Epoch) -> Data | None:
    """The probability of the evidence, where a method has found it."""
    draws = epoch.draws
    source = epoch.exact or (draws.posterior if draws else None)
    if source is None or source.log_evidence is None:
        return None
    facts = source.problem.evidence
    if not facts and math.isclose(source.log_evidence, 0, abs_tol=1e-9):  # nor any in programs
        return None
    if not facts or any(fact.kind != CONDITION for fact in facts):
        name = "Weight of the evidence"
    elif any(isinstance(f.payload, Equals) and f.model.kind == "real" for f in facts):
        name = "Density of the evidence"
    else:
        name = "Probability of the evidence"
    return {"name": name, "text": "≈ " * (not source.exact) + from_log(source.log_evidence, 4)}
