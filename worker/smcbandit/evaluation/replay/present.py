"""A replay's results as a report, which leads with the gain over the log."""

from collections.abc import Iterator, Sequence

from smcbandit.evaluation.replay import paper
from smcbandit.evaluation.replay.estimates import LOGGED, ROBUST, WEIGHTED, Evidence
from smcbandit.evaluation.replay.evaluate import CampaignResult, Evaluation
from smcbandit.evaluation.replay.figure import plot_campaign
from smcbandit.evaluation.replay.totals import BATCHES, Dispersion
from smcbandit.evaluation.replay.units import CTR, Measure, gain_cells
from smcbandit.evaluation.report import Report
from smcbandit.results.support import LEAST_CLICKS
from smcbandit.wire.strict import counted, listing

_METHODS = {
    "dr": "The estimate is doubly robust. A policy learns only from rows that it would have shown "
    "itself.",
    "uniform": "This is Algorithm 3: a policy keeps, and learns from, only the rows where it picks "
    "the logged arm.",
    "ips": "Rows are weighted by their propensities. A policy learns from every earlier row, so "
    "it has the log's exploration for nothing, and may seem better than it would be.",
}
_STARVED = 0.8  # of the rows, that a policy could learn from
_REASONS_SHOWN = 5


def present(
    name: str,
    evaluation: Evaluation,
    measure: Measure,
    notes: Sequence[str],
    with_paper: bool = False,
) -> Report:
    """Of a log with a row for each impression."""
    busiest, lead = evaluation.campaigns[0], evaluation.lead
    methods = sorted({each.plan.method for each in evaluation.campaigns if each.plan})
    how = " ".join(_METHODS[each] for each in methods)
    how += f" It ran {counted(evaluation.runs, 'time')}"
    if len(evaluation.campaigns) == 1 and busiest.plan:
        how += f", learning after every {counted(busiest.plan.batch, 'row')}"
    report = _report(name, evaluation, measure, f"{how}.", [*_log_notes(evaluation), *notes])
    report.results["estimator"] = " and ".join(methods)
    report.figures["replay"] = plot_campaign(busiest, lead, measure.name)
    if with_paper:
        is_uniform = methods == ["uniform"]
        report.more_tables.insert(0, paper.paper_table(evaluation, measure, is_uniform))
        report.notes += [paper.NOTE] * is_uniform
        report.results["runs"] = {
            key: {
                "ctr_by_run": paper.rates_by_run(evaluation, key),
                "t_test_p": paper.t_test(evaluation, key),
            }
            for key in busiest.walks
        }
    return report


def present_totals(
    name: str, evaluation: Evaluation, dispersion: Dispersion, notes: Sequence[str]
) -> Report:
    how = (
        f"Each test is replayed in {BATCHES} batches, with as many impressions as its smallest arm "
        "had. A longer test would gain more."
    )
    report = _report(name, evaluation, CTR, how, [dispersion_note(dispersion), *notes])
    report.results |= {"estimator": "totals", "dispersion": dispersion._asdict()}
    return report


def dispersion_note(dispersion: Dispersion) -> str:
    estimate, most, twins = dispersion
    if estimate != most:
        return (
            "Totals do not show whether clicks come in clumps, which make equal arms look "
            f"different. The estimate assumes none, and the interval's lower end clumps of "
            f"{most:g}. If you know, give --dispersion."
        )
    source = f", by {twins:,} groups of identical arms" if twins else ""
    return f"Clicks are taken to vary {most:.2g} times as much as independent ones{source}."


def _report(
    name: str, evaluation: Evaluation, measure: Measure, how: str, notes: list[str]
) -> Report:
    campaigns, combined = evaluation.campaigns, evaluation.combined()
    rows, clicks = (
        sum(each.impressions for each in campaigns),
        sum(each.clicks for each in campaigns),
    )
    num_arms, is_one = sum(len(each.arm_names) for each in campaigns), len(campaigns) == 1
    size = f"{counted(rows, 'impression')}, {counted(clicks, 'click')} and {num_arms:,} arms"
    size += "" if is_one else f" in {len(campaigns):,} campaigns, each taken apart"
    logged, comparisons = combined[evaluation.lead].mean(LOGGED), len(combined) * len(campaigns)

    table = [["policy", measure.name, "gain", "95% interval", "verdict"]]
    table.append(["as logged", measure.show(logged), "", "", ""])
    for key, own in combined.items():
        rate = measure.show(own.mean(ROBUST))
        table.append([key, rate, *gain_cells(own.gain()), own.verdict(len(combined))])
    results: dict[str, object] = {
        "rows": rows,
        "clicks": clicks,
        "arms": campaigns[0].arm_names if is_one else None,
        "as_logged": logged,
        "policies": {key: _plain(own, len(combined)) for key, own in combined.items()},
        "campaigns": {each.name: _plain_campaign(each, comparisons) for each in campaigns},
        "left_out": evaluation.left_out,
    }
    more = [] if is_one else [_campaigns_table(evaluation, measure, comparisons)]
    notes = [*_left_out(evaluation), *_verdict_notes(evaluation), *notes]
    return Report(f"Replay of {name}", f"{size}. {how}", table, results, {}, notes, more)


def _plain(evidence: Evidence, comparisons: int) -> dict[str, object]:
    return {
        "gain": evidence.gain()._asdict(),
        "verdict": evidence.verdict(comparisons),
        "dr": evidence.mean(ROBUST),
        "ips": evidence.mean(WEIGHTED),
        "ctr": evidence.self_normalised()._asdict(),
        "effective_rows": evidence.effective_rows,
        "coverage": evidence.coverage,
    }


def _plain_campaign(campaign: CampaignResult, comparisons: int) -> dict[str, object]:
    return {
        "rows": campaign.impressions,
        "clicks": campaign.clicks,
        "arms": campaign.arm_names,
        "as_logged": next(iter(campaign.evidence.values())).mean(LOGGED),
        "policies": {key: _plain(own, comparisons) for key, own in campaign.evidence.items()},
    }


def _campaigns_table(evaluation: Evaluation, measure: Measure, comparisons: int) -> list[list[str]]:
    lead = evaluation.lead
    rows = [["campaign", "impressions", "as logged", lead, "gain", "95% interval", "verdict"]]
    for campaign in evaluation.campaigns:
        own = campaign.evidence[lead]
        rates = (measure.show(own.mean(term)) for term in (LOGGED, ROBUST))
        cells = [*rates, *gain_cells(own.gain()), own.verdict(comparisons)]
        rows.append([campaign.name, f"{campaign.impressions:,}", *cells])
    return rows


def _left_out(evaluation: Evaluation) -> Iterator[str]:
    reasons = list(evaluation.left_out.items())
    for name, why in reasons[:_REASONS_SHOWN]:
        yield f"Campaign {name!r} is left out, because {why}."
    if more := len(reasons[_REASONS_SHOWN:]):
        yield f"{more:,} more are left out, and the JSON file says why."


def _verdict_notes(evaluation: Evaluation) -> Iterator[str]:
    combined = evaluation.combined()
    lead = combined[evaluation.lead]
    if lead.verdict() == "too few clicks":
        yield (
            "There are too few clicks to tell: a verdict needs the rows that match a policy's "
            f"choices to hold about {LEAST_CLICKS}."
        )
    if len(combined) * len(evaluation.campaigns) > 1:
        yield "A verdict allows for the others in its table, so it takes more than its interval."
    if (share := lead.learned / lead.rows) < _STARVED and lead.verdict() in (
        "worse",
        "cannot tell",
    ):
        yield (
            f"The policy could learn from only {share:.0%} of the impressions that it would have "
            "had, since the log showed other arms. If the arms differ, that understates its gain."
        )


def _log_notes(evaluation: Evaluation) -> Iterator[str]:
    served = [(each, each.serving) for each in evaluation.campaigns if each.serving]
    if not all(serving.is_stated for _, serving in served):
        yield (
            "With no propensities, arms are taken to have been shown at random, whoever the "
            "visitor. Their shares fit that, but only named features were checked."
        )
    passing = [
        each.arm_names[arm]
        for each, own in served
        for arm in own.lifetimes.changes(each.impressions)
    ]
    if passing:
        yield f"A policy has an arm only while the log used it, which limits {listing(passing)}."
