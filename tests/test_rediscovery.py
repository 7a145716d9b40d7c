"""The ops suite finds each framework bug of the wild suite by itself, at one of its general points."""

from dataclasses import replace

import numpy as np
import pytest

from gradconform.cases.programs import Program
from gradconform.planning.environment import current_environment
from gradconform.planning.expectations.judge import Judge
from gradconform.planning.plan import Origin
from gradconform.run.loading import load_suite
from gradconform.run.runner import run_case

CASES = {case.id: case for suite in ("ops", "wild") for case in load_suite(suite)}
VARIANTS = {
    "torch-det-singular": "linalg.det/singular",
    "torch-det-nested-forward": "linalg.det/ordinary",
    "torch-det-hessian-at-identity": "linalg.det/shape=4x4,identity",
    "torch-cholesky-inverse-tangent": "cholesky_inverse/a.tril[]",
    "torch-bicubic-same-size": "interpolate/scale_factor=1.1,mode=bicubic,shape=1x1x3x3",
    "torch-layer-norm-nested-forward": "layer_norm/[3,]",
    "torch-batch-norm-nested-forward": "batch_norm/None,None,training=True",
    "torch-ctc-loss-log-probs": "ctc_loss/LABELS,[3],[2],reduction=mean",
    "torch-weight-norm-curvature": "weight_norm/0",
    "torch-binomial-even-odds": "Binomial.log_prob/f[4,logits=x].log_prob[COUNTS],zero",
    "torch-sinc-curvature-at-zero": "sinc/zero",
    "torch-max-unpool-overlap": "max_unpool1d/*max_pool1d[x,2,1,return_indices=True],2,1",
    "jax-ldexp-at-zero": "ldexp/-2,zero",
    "jax-sinc-rounding-residue": "sinc/near-zero",
    "jax-betaln-equal-arguments": "special.betaln/equal",
    "jax-arccosh-left-half-plane": "arccosh/complex",
    "jax-erfcx-dead-band": "special.erfcx/threshold",
    "jax-rotvec-identity": "Rotation.from_rotvec/f.as_matrix[],zero",
    "jax-complex-sign": "sign/complex",
    "jax-eigh-simple-vector": "linalg.eigh/projector[f[hermitian[a]][1][:,-1]],repeated",
    "autograd-repeat-negative-axis": "repeat/2,axis=-1",
    "autograd-prod-zero-factor": "prod/one-zeroed",
    "autograd-rfft-default-norm-spelled-out": "fft.rfft/norm=backward",
    "autograd-sum-where": "sum/where=CUBE_MASK",
    "autograd-sum-initial-tangent": "sum/initial=2.5",
    "autograd-transpose-negative-axis": "transpose/[0,-1,1]",
    "autograd-full-like-fill-value": "full_like/ordinary",
    "autograd-kron-three-dimensions": "kron/shape=2x2x2-by-2x2x2",
    "autograd-sinc-at-zero": "sinc/zero",
    "autograd-norm-keepdims-shape": "linalg.norm/axis=1,keepdims=True,shape=3x3",
}
ORDERS = {"wrong-value": 0, "wrong-second-order": 2}  # every other kind here is about a first derivative


def test_every_bug_that_shows_in_one_call_has_a_variant():
    bugs = {name for name, case in CASES.items() if case.role == "framework-bug" and isinstance(case.build, Program)}
    assert bugs == {f"wild/{name}" for name in VARIANTS}


@pytest.mark.parametrize("name", VARIANTS)
def test_bug_is_found_at_another_point(name):
    bug, variant = CASES[f"wild/{name}"], CASES[f"ops/{VARIANTS[name]}"]
    (known,) = bug.build.arguments.values()
    assert not any(known.any() and np.array_equal(known, values) for values in variant.build.arguments.values())

    result = run_case(variant, bug.backends[0])
    judge = Judge([], current_environment().packages)
    entry = judge.entry_for(replace(result, case=bug.id), Origin(suite="wild"))
    if entry is None:
        pytest.skip(f"the fault is not on record for {result.version}")
    assert result.status == "fail"
    assert ORDERS.get(result.findings[0].kind, 1) == ORDERS.get(entry.kinds[0], 1)
