"""A sweep of a real library's own tests."""

from test_sweep import assert_scripts_show_the_failures, sweep

LOSSES = ("sparsemax", "sparsemax_bisect", "entmax15", "entmax_bisect", "normmax_bisect")
WRONG_HESSIANS = ("activations.entmax15", "root_finding.entmax_bisect", *(f"losses.{name}_loss" for name in LOSSES))


def test_entmax_has_these_faults_and_no_other(tmp_path):
    # Its tests draw unseeded data, which decides whether a fault shows first at a recorded input or at a made one.
    (tmp_path / "seeded.py").write_text("import torch; torch.manual_seed(0)")
    done = sweep(tmp_path, "entmax", "-p", "seeded", "--pyargs", "entmax")
    assert "127 passed" in done.text
    assert done.failures == {
        "entmax.root_finding.normmax_bisect/recorded": "nonfinite-gradient",
        **{f"entmax.{name}/recorded": "wrong-second-order" for name in WRONG_HESSIANS},
    }
    assert_scripts_show_the_failures(done)
    assert all(name in done.section("Checked, and no fault found") for name in ("sparsemax_bisect", "budget_bisect"))
