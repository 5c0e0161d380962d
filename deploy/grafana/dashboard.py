"""Generates dashboards/smcbandit.json: `make dashboard`."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

from smcbandit.wire.inputs import OUTCOME_KINDS, Input, unjoined_reasons

OUTPUT = Path(__file__).parent / "dashboards" / "smcbandit.json"

_SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
# Grafana's own escaping misses a double quote and garbles a single one, and `:doublequote` misses
# a backslash. PromQL needs nothing escaped between backticks.
_JOB = "job=`${job:raw}`"
_CAMPAIGN = _JOB + ", campaign=`${campaign:raw}`"
_DASHED = [
    models.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [4, 4]}),
    models.DynamicConfigValue("custom.lineWidth", 1),
]


def panel(title: str, meaning: str, unit: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` go by their legends."""
    made = (
        timeseries.Panel()
        .title(title)
        .description(meaning)
        .datasource(_SOURCE)
        .unit(unit)
        .span(8)
        .height(8)
        .line_width(2)
        .show_points(options.VisibilityMode.NEVER)
        .axis_soft_min(0)
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .legend(common.VizLegendOptions().show_legend(True))
    )
    for letter, (legend, query) in zip("ABC", queries.items(), strict=False):
        made.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(legend))
    return made


def rate(metric: str, selector: str, by: str = "", over: str = "$__rate_interval") -> str:
    return f"sum by ({by}) (rate(smcbandit_{metric}{{{selector}}}[{over}]))"


def level(metric: str, selector: str = _CAMPAIGN, by: str = "") -> str:
    """A partition's series move between workers, and two may have them for a moment."""
    return f"max by ({by}) (smcbandit_{metric}{{{selector}}})"


def age(metric: str) -> str:
    return f"time() - {level(f'{metric}_timestamp_seconds', _JOB, 'partition')}"


def with_interval(
    title: str, meaning: str, metric: str, legend: str, by: str = "", unit: str = "percentunit"
) -> timeseries.Panel:
    suffix = "_ratio" * (unit == "percentunit")
    ends = {f"{legend} {end}": level(f"{metric}_{end}{suffix}", by=by) for end in ("low", "high")}
    made = panel(title, meaning, unit, {legend: level(metric + suffix, by=by)} | ends)
    return made.override_by_query("B", _DASHED).override_by_query("C", _DASHED)


def join_rate(source: Input) -> str:
    joined, sent, found = (
        rate(f"{name}_total", f'{_JOB}, input="{source}"', over="5m")
        for name in ("events", "broadcast_events", "broadcast_found")
    )
    reasons = f'{_JOB}, reason=~"{"|".join(unjoined_reasons(source))}"'
    rejected = rate("rejected_events_total", reasons, over="5m")
    return f"{joined} / ({joined} + {rejected} + clamp_min({sent} - {found}, 0))"


def fleet() -> list[timeseries.Panel]:
    rejected = rate("rejected_events_total", _JOB, "reason")
    none = f'label_replace(0 * {rate("rejected_events_total", _JOB)}, "reason", "none", "", "")'
    return [
        panel(
            "Events",
            "Counted each second.",
            "cps",
            {"{{input}}": rate("events_total", _JOB, "input")},
        ),
        panel(
            "Lag",
            "Records not yet read.",
            "short",
            {"{{input}}": f"sum by (input) ({level('lag_records', _JOB, 'partition, input')})"},
        ),
        panel(
            "Decision age",
            "Of each partition's oldest. An idle campaign is published every two minutes or so.",
            "s",
            {"partition {{partition}}": age("oldest_decision")},
        ),
        panel(
            "Rejections",
            "Events not counted. Repeats are harmless.",
            "cps",
            {"{{reason}}": f"{rejected} > 0 or on () {none}"},
        ),
        panel(
            "Join rate",
            "Clicks that found their impression, and conversions their click. "
            "An orphan that names its campaign is known 45 minutes or more after it came.",
            "percentunit",
            {str(source): join_rate(source) for source in OUTCOME_KINDS},
        ),
        panel(
            "Checkpoint age",
            "About this much is read again after a crash.",
            "s",
            {"partition {{partition}}": age("checkpoint")},
        ),
    ]


def campaign() -> list[timeseries.Panel]:
    stacked = common.StackingConfig().mode(options.StackingMode.NORMAL)
    shares = {"{{arm}}": level("allocation_ratio", by="arm")}
    resamples, steps = (
        rate(f"{name}_total", _CAMPAIGN, over="15m") for name in ("resamples", "filter_steps")
    )
    return [
        panel("Allocation", "Each arm's published share of traffic.", "percentunit", shares)
        .stacking(stacked)
        .fill_opacity(70)
        .line_width(0)
        .max(1)
        .span(12),
        with_interval(
            "CTR by arm", "The model's, with its 90% interval.", "estimated_ctr", "{{arm}}", "arm"
        ).span(12),
        panel(
            "Effective sample size",
            "Below half of the particles, they are resampled.",
            "short",
            {"effective": level("effective_sample_size"), "particles": level("particles")},
        ),
        panel(
            "Resample rate",
            "Resamplings for each filter step.",
            "percentunit",
            {"resampled": f"{resamples} / {steps}"},
        ),
        panel(
            "Learned drift",
            "How far an arm's logit wanders in a day: 0.1 is about a tenth of its CTR.",
            "none",
            {"drift": level("learned_drift")},
        ),
        panel(
            "Learned dispersion",
            "The clicks' variance, as a multiple of what it would be if none came in clumps.",
            "none",
            {"dispersion": level("learned_dispersion_ratio")},
        ),
        panel(
            "Click delay",
            "The geometric mean of each arm's recent delays; any under a second counts as one.",
            "s",
            {"{{arm}}": level("click_delay_seconds", by="arm")},
        ).span(12),
        with_interval(
            "Lift over the holdout",
            "In the goal's terms, with its 95% interval. It needs a `holdout`.",
            "lift",
            "lift",
        ).span(12),
    ]


def outcomes() -> list[timeseries.Panel]:
    def hourly(metric: str) -> dict[str, str]:
        return {"{{arm}}": f"3600 * {rate(metric, _CAMPAIGN, 'arm', over='15m')}"}

    worth = "What an impression adds to the goal, with its 90% interval."
    return [
        with_interval("Worth by arm", worth, "estimated_worth", "{{arm}}", "arm", unit="none"),
        panel("Conversions", "An hour, as they come.", "short", hourly("conversions_total")),
        panel("Value", "Of clicks and conversions, an hour.", "short", hourly("value_total")),
    ]


def variable(name: str, of: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(_SOURCE)
        .query(f"label_values({of}, {name})")
        .regex("/^[^`]*$/")  # any other name would end its quotes, and run as a query
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def render() -> str:
    board = (
        dashboard.Dashboard("smcbandit")
        .uid("smcbandit")
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("job", of="smcbandit_ready"))
        .with_variable(variable("campaign", of=f"smcbandit_particles{{{_JOB}}}"))
    )
    numbers = iter(range(1, 100))
    for title, panels in (
        ("Fleet", fleet()),
        ("Campaign $campaign", campaign()),
        ("Conversions and value of $campaign", outcomes()),
    ):
        board.with_row(dashboard.Row(title).id(next(numbers)))
        for each in panels:
            board.with_panel(each.id(next(numbers)))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(render())
