"""Prints the Grafana dashboard. `tools/deploy_check.sh --fix` writes it to deploy/helm/monitoring/dashboard.json."""

from grafana_foundation_sdk.builders import dashboard, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableOption, VariableRefresh, VariableSort
from panels import DATASOURCE, SCOPE, graph, mean, number, quantile, rate, series, total

Panels = list[stat.Panel | timeseries.Panel]

STAGES = "stage_duration_seconds"
TOTAL = 'stage="total"'
QUEUE = 'stage="queue"'
DEVICE_STAGES = 'stage=~"copy_in|compute|copy_out"'
OK = 'code="OK"'
SERVER_FAULTS = 'code=~"UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|UNKNOWN"'
BUSY = rate("engine_busy_seconds_total", by="instance")


def health() -> Panels:
    return [
        number(
            "Replicas up",
            "Servers that answered the last scrape.",
            "none",
            f"sum(up{{{SCOPE}}})",
            {None: "red", 1: "green"},
        ),
        number(
            "Alerts firing",
            "Prometheus's Alerts page says which, and what to do.",
            "none",
            f'count(ALERTS{{{SCOPE},alertstate="firing"}}) or vector(0)',
            {None: "green", 1: "red"},
        ),
        number(
            "Refused or failed",
            "The share of requests that were refused as busy, ran out of time or failed. Clients retry refusals.",
            "percentunit",
            f"{rate('requests_total', SERVER_FAULTS)} / clamp_min({rate('requests_total')}, 1e-9)",
            {None: "green", 0.001: "orange", 0.05: "red"},
        ),
        number("Requests", "Answered with OK, by all replicas.", "reqps", rate("requests_total", OK), {None: "text"}),
        number(
            "p99 latency",
            "Inside the server, without the network.",
            "s",
            f"{quantile(0.99, STAGES, TOTAL)} >= 0",
            {None: "text"},
        ).no_value("idle"),
        number(
            "Busiest device",
            "The share of time in which it had a batch.",
            "percentunit",
            f"max({BUSY})",
            {None: "green", 0.7: "orange", 0.9: "red"},
        ),
        graph(
            "Errors",
            "UNAVAILABLE and DEADLINE_EXCEEDED mean overload, and INTERNAL a lost device. The rest are the caller's.",
            "reqps",
            {
                "{{code}}": rate("requests_total", 'code!="OK"', by="code") + " > 0",
                "credentials refused": rate("access_refusals_total") + " > 0",
            },
        ).no_value("No errors"),
        graph(
            "Scrapes",
            "1 while a replica answers Prometheus.",
            "none",
            {"{{instance}}": f"up{{{SCOPE}}}"},
        ).decimals(0),
        graph(
            "Devices and releases",
            "How many replicas run on each kind of device, and each release.",
            "none",
            {
                "{{name}}": total(series("device_info"), "name"),
                "gemmserve {{version}}": total(series("build_info"), "version"),
            },
        ).decimals(0),
    ]


def speed() -> Panels:
    return [
        graph(
            "Latency",
            "From a request's arrival to the end of its last batch. A client's large call is many requests.",
            "s",
            {f"p{100 * fraction:g}": quantile(fraction, STAGES, TOTAL) for fraction in (0.5, 0.9, 0.99, 0.999)},
        ),
        graph(
            "Requests by method",
            "Answered with OK. Each request on a stream counts.",
            "reqps",
            {"{{method}}": rate("requests_total", OK, by="method") + " > 0"},
        ),
        graph(
            "Requests by replica",
            "Uneven lines mean that clients reach one address rather than every replica's.",
            "reqps",
            {"{{instance}}": rate("requests_total", by="instance")},
        ),
    ]


def stages() -> Panels:
    return [
        graph(
            "Mean time in each stage",
            "The queue for each request, and the others for a sample of batches. A GPU overlaps the stages of batches.",
            "s",
            {"queue": mean(STAGES, QUEUE), "{{stage}}": mean(STAGES, DEVICE_STAGES, by="stage")},
        ),
        graph(
            "p99 of each stage",
            "The queue includes loading weights that were not on the device.",
            "s",
            {"{{stage}}": quantile(0.99, STAGES, 'stage!="total"', by="stage")},
        ),
        graph(
            "Queue time by replica",
            "The mean, which is what the Helm chart scales on.",
            "s",
            {"{{instance}}": mean(STAGES, QUEUE, by="instance")},
        ),
    ]


def batching() -> Panels:
    return [
        graph(
            "Requests in a batch",
            "Near 1 on an idle server, since no request waits for company. It should rise with the load.",
            "short",
            {"mean": mean("batch_requests"), "p99": quantile(0.99, "batch_requests")},
        ),
        graph(
            "Rows in a batch",
            "Up to about 64 rows cost a GPU little more than one, since reading the weights takes the time.",
            "short",
            {"mean": mean("batch_rows"), "p99": quantile(0.99, "batch_rows")},
        ),
        graph(
            "Waiting requests",
            "Admitted, with rows that no batch has taken, at the moment of each scrape.",
            "short",
            {"{{instance}}": series("queue_depth")},
        ),
    ]


def limits() -> Panels:
    return [
        graph(
            "Device busy",
            "The share of time in which the device had a batch. Small batches still have room to grow at 100%.",
            "percentunit",
            {"{{instance}}": BUSY},
        ),
        graph(
            "Arithmetic",
            "2 M N K a second, by the type that products were taken in. Each type has its own peak.",
            "flops",
            {"{{instance}} {{type}}": rate("flops_total", by="instance, type") + " > 0"},
        ),
        graph(
            "PCIe",
            "Bytes that batches copy to and from the device. Loads of weights are not counted.",
            "Bps",
            {"{{instance}} {{direction}}": rate("batch_bytes_total", by="instance, direction")},
        ),
        graph(
            "Pinned pool",
            "The share of --staging-mib that requests and replies hold, at the moment of each scrape.",
            "percentunit",
            {"{{instance}}": f"{series('staging_used_bytes')} / {series('staging_capacity_bytes')}"},
        ),
        graph(
            "Refused for want of pinned memory",
            "These get UNAVAILABLE, and clients try again. One client is refused before the pool is full.",
            "reqps",
            {"{{instance}}": rate("staging_refusals_total", by="instance")},
        ),
        graph(
            "GPU memory",
            "Of all processes on the GPU. 0 on the CPU engine.",
            "bytes",
            {
                "{{instance}} used": series("gpu_memory_used_bytes"),
                "{{instance}} capacity": series("gpu_memory_capacity_bytes"),
            },
        ),
        graph(
            "Weight cache",
            "The share of --weights-mib that stored weights take. A full cache is fine while little is evicted.",
            "percentunit",
            {"{{instance}}": f"{series('weights_resident_bytes')} / {series('weights_budget_bytes')}"},
        ),
        graph(
            "Weight cache misses",
            "Loads, as a share of loads and hits.",
            "percentunit",
            {
                "{{instance}}": f"{rate('weight_loads_total', by='instance')} / "
                f"({rate('weight_loads_total', by='instance')} + {rate('weight_hits_total', by='instance')})"
            },
        ),
        graph(
            "Weight loads and evictions",
            "Steady evictions mean that the weights in use do not fit.",
            "ops",
            {"loads": rate("weight_loads_total"), "evictions": rate("weight_evictions_total")},
        ),
        graph(
            "Store",
            "Its files, as a share of what --store-mib and the disk let them grow to.",
            "percentunit",
            {"{{instance}}": f"{series('store_used_bytes')} / {series('store_limit_bytes')}"},
        ).span(12),
        graph(
            "Stalled clients",
            "Calls that were cut off since their client stopped reading or sending. Until then they hold memory.",
            "ops",
            {"{{instance}}": rate("stalled_calls_total", by="instance")},
        ).span(12),
    ]


def variable(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(query)
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def build() -> dashboard.Dashboard:
    instance = variable("instance", 'label_values(up{job=~"$job"}, instance)').multi(True).include_all(True)
    board = (
        dashboard.Dashboard("gemmserve")
        .uid("gemmserve")
        .description("Health, speed, time, batching and limits of gemmserve's replicas.")
        .tags(["gemmserve"])
        .refresh("10s")
        .time("now-30m", "now")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "label_values(gemmserve_build_info, job)"))
        .with_variable(instance.all_value(".*").current(VariableOption(text="All", value="$__all")))
    )
    rows = {
        "Is it healthy?": health(),
        "How fast is it?": speed(),
        "Where does the time go?": stages(),
        "Is batching working?": batching(),
        "How near its limits is it?": limits(),
    }
    for row, (title, panels) in enumerate(rows.items(), start=1):
        board.with_row(dashboard.Row(title).id(100 * row))
        for index, panel in enumerate(panels, start=1):
            board.with_panel(panel.id(100 * row + index))
    return board


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=2).encode(build().build()))
