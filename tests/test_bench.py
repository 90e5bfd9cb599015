"""The regression check can fail. The baselines are rigged, so no timing decides this test."""

import json
import subprocess
import sys

from tests.helpers import ROOT


def test_the_check_fails_on_a_slowdown_and_passes_otherwise(tmp_path):
    baseline = tmp_path / "baseline.json"

    def regression(action):
        options = [
            "--baseline",
            baseline,
            "-k",
            "score_samples and not 200000",
            "--benchmark-max-time=0.01",
        ]
        command = [sys.executable, "-m", "bench.regression", action, *options]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    def check_against(seconds):
        saved = json.loads(baseline.read_text())
        saved["benchmarks"][0]["stats"]["min"] = seconds
        baseline.write_text(json.dumps(saved))
        return regression("check")

    assert "no baseline" in regression("check").stderr
    assert regression("save").returncode == 0
    assert check_against(1000).returncode == 0
    slower = check_against(1e-12)
    assert slower.returncode != 0
    assert "Performance has regressed" in slower.stdout + slower.stderr
