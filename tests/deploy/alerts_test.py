"""Each alert fires on its own fault and on no other, by promtool's unit tests. Samples are a minute apart."""

import pytest
import yaml
from rig import MONITORING, RULES, run

QUEUE = 'gemmserve_stage_duration_seconds_bucket{stage="queue",le="%s",@}'
ANSWERS = 'gemmserve_requests_total{method="Multiply",code="%s",@}'
EXPIRY = "gemmserve_tls_certificate_expiry_timestamp_seconds{@}"

# A busy server, a little short of every threshold.
HEALTHY = {
    "up{@}": "1x40",
    "exposer_scrapes_total{@}": "0+4x19 0+4x9 0+4x10",
    ANSWERS % "OK": "0+6000x40",
    ANSWERS % "INVALID_ARGUMENT": "0+3400x40",
    ANSWERS % "UNAVAILABLE": "0+400x40",
    ANSWERS % "INTERNAL": "1x40",
    QUEUE % "0.1": "0+5900x40",
    QUEUE % "0.25": "0+6000x40",
    QUEUE % "0.5": "0+6000x40",
    QUEUE % "+Inf": "0+6000x40",
    "gemmserve_staging_used_bytes{@}": "75x40",
    "gemmserve_staging_capacity_bytes{@}": "100x40",
    "gemmserve_weight_hits_total{@}": "0+4500x40",
    "gemmserve_weight_loads_total{@}": "0+1500x40",
    "gemmserve_weight_evictions_total{@}": "0+500x40",
    "gemmserve_gpu_memory_used_bytes{@}": "90x40",
    "gemmserve_gpu_memory_capacity_bytes{@}": "100x40",
    "gemmserve_store_used_bytes{@}": "85x40",
    "gemmserve_store_limit_bytes{@}": "100x40",
    "gemmserve_access_refusals_total{@}": "0+5x40",
    EXPIRY: f"{8 * 86400}x40",
}

# What differs from HEALTHY, and the summary of each alert that fires in the 40th minute.
CASES = {
    "healthy": ({}, {}),
    "idle, on the CPU and without TLS": (
        {name: "1x40" if name == "up{@}" or "staging_capacity" in name else "0x40" for name in HEALTHY},
        {},
    ),
    "restarting once": ({"up{@}": "1x38 0 0"}, {}),
    "a burst": ({ANSWERS % "UNAVAILABLE": "0x37 9000x2", "gemmserve_staging_used_bytes{@}": "75x35 100x4"}, {}),
    "gone": ({"up{@}": "1x20 stale"}, {"Down": "No replica of gemmserve answers."}),
    "the only replica down": (
        {"up{@}": "1x20 0x20"},
        {"Down": "No replica of gemmserve answers.", "ReplicaDown": "a does not answer."},
    ),
    "one of two down": (
        {"up{@}": "1x20 0x20", 'up{job="gemmserve",instance="b"}': "1x40"},
        {"ReplicaDown": "a does not answer."},
    ),
    "crashing": (
        {"exposer_scrapes_total{@}": "0+4x19 0+4x4 0+4x4 0+4x10"},
        {"Restarting": "a restarted 3 times in 30 minutes."},
    ),
    "one internal error": (
        {ANSWERS % "INTERNAL": "0x35 1x5"},
        {"Failing": "a failed requests through its own fault."},
    ),
    "overload": (
        {ANSWERS % "UNAVAILABLE": "0+600x40"},
        {"Overloaded": "a refuses or times out 6% of its requests."},
    ),
    "slow queue": (
        {QUEUE % "0.1": "0x40", QUEUE % "0.25": "0+5880x40"},
        {"QueueSlow": "The p99 queue time of a is 375ms."},
    ),
    "full pool": (
        {"gemmserve_staging_used_bytes{@}": "90x40"},
        {"StagingFull": "The pinned pool of a is 90% full."},
    ),
    "thrashing": (
        {"gemmserve_weight_evictions_total{@}": "0+1500x40"},
        {"WeightsThrashing": "a evicts weights for 25% of its requests."},
    ),
    "full GPU": (
        {"gemmserve_gpu_memory_used_bytes{@}": "98x40"},
        {"GpuMemoryFull": "The GPU memory of a is 98% full."},
    ),
    "full store": ({"gemmserve_store_used_bytes{@}": "95x40"}, {"StoreFull": "The store is 95% full."}),
    "wrong token": (
        {"gemmserve_access_refusals_total{@}": "0+60x40"},
        {"CredentialsRefused": "a keeps refusing credentials."},
    ),
    "old certificate": (
        {EXPIRY: f"{2 * 86400}x40"},
        {"CertificateExpiring": "The certificate of a expires in 1d 23h 20m 0s."},
    ),
}
LABELS = {
    "Down": {"job": "gemmserve"},
    "StoreFull": {"job": "gemmserve"},
    "QueueSlow": {"job": "gemmserve", "instance": "a", "stage": "queue"},
}


def expectation(rule, summaries):
    name = rule["alert"].removeprefix("Gemmserve")
    alert = {
        "exp_labels": LABELS.get(name, {"job": "gemmserve", "instance": "a"}) | rule["labels"],
        "exp_annotations": {"summary": summaries.get(name), "action": rule["annotations"]["action"]},
    }
    return {"eval_time": "40m", "alertname": rule["alert"], "exp_alerts": [alert] if name in summaries else []}


@pytest.mark.parametrize("case", CASES)
def test_only_the_right_alerts_fire(case, tmp_path):
    changes, summaries = CASES[case]
    test = {
        "interval": "1m",
        "input_series": [
            {"series": series.replace("@", 'job="gemmserve",instance="a"'), "values": values}
            for series, values in (HEALTHY | changes).items()
        ],
        "alert_rule_test": [expectation(rule, summaries) for rule in RULES],
    }
    file = tmp_path / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(MONITORING / "alerts.yaml")], "tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", file)


def test_every_alert_has_a_case():
    fired = {f"Gemmserve{name}" for _, summaries in CASES.values() for name in summaries}
    assert fired == {rule["alert"] for rule in RULES}
