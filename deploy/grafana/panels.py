"""The look that the dashboard's panels share, and the pieces of PromQL that its queries are made of."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import FieldColorModeId, Threshold, ThresholdsMode

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
SCOPE = 'job=~"$job",instance=~"$instance"'


def series(name: str, *matchers: str) -> str:
    return f"gemmserve_{name}{{{','.join((SCOPE, *matchers))}}}"


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(name: str, *matchers: str, by: str = "") -> str:
    return total(f"rate({series(name, *matchers)}[$__rate_interval])", by)


def mean(histogram: str, *matchers: str, by: str = "") -> str:
    return f"{rate(f'{histogram}_sum', *matchers, by=by)} / {rate(f'{histogram}_count', *matchers, by=by)}"


def quantile(fraction: float, histogram: str, *matchers: str, by: str = "") -> str:
    buckets = rate(f"{histogram}_bucket", *matchers, by=f"le, {by}" if by else "le")
    return f"histogram_quantile({fraction}, {buckets})"


def _query(index: int, legend: str, expression: str) -> prometheus.Dataquery:
    query = prometheus.Dataquery().datasource(DATASOURCE).ref_id(ascii_uppercase[index])
    return query.expr(expression).legend_format(legend)


def number(title: str, description: str, unit: str, expression: str, colours: dict[float | None, str]) -> stat.Panel:
    """The present value. `colours` gives the colour from each threshold up, starting with None."""
    steps = [Threshold(value=value, color=colour) for value, colour in colours.items()]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .span(4)
        .height(4)
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.VALUE)
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(_query(0, title, expression).instant())
    )


def graph(title: str, description: str, unit: str, lines: dict[str, str]) -> timeseries.Panel:
    """A third of a row. `lines` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .datasource(DATASOURCE)
        .span(8)
        .height(8)
        .min(0)
        .fill_opacity(10)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
        .targets([_query(index, *line).range() for index, line in enumerate(lines.items())])
    )
    return panel.axis_soft_max(1) if unit == "percentunit" else panel
