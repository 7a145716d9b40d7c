"""What a sweep records, and that the code under test cannot tell."""

import copy
import inspect
import pickle
import sys
import threading
from pathlib import Path

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax import export

from gradconform.core.contract.results import Result
from gradconform.planning.expectations.entries import parse_entries
from gradconform.planning.expectations.judge import Judge
from gradconform.sweep.archive import Archive
from gradconform.sweep.call import MOST_ENTRIES
from gradconform.sweep.cases import Swept
from gradconform.sweep.known import judged
from gradconform.sweep.recording.features import MOST_KINDS
from gradconform.sweep.recording.recorder import Recorder
from gradconform.sweep.summary import NOT_NUMERIC, UNDECIDED, Summary
from gradconform.sweep.verdict import Verdict

LIBRARY = """
import warnings
import jax, torch

def scaled(x, factor: float = 2.0):
    return x * factor

def dispatched(x, how=scaled):
    return TABLE[how](x)

def in_place(x):
    return x.mul_(2)

def deprecated(x):
    warnings.warn("old", DeprecationWarning, stacklevel=2)
    return x

def _maker(factor):
    def made(x):
        return x * factor
    return made

tripled = _maker(3.0)
TABLE = {scaled: scaled}

@jax.jit
def compiled(x):
    return 2 * x

class _Base(torch.nn.Module):
    def forward(self, x):
        return scaled(x, 4.0)

class Inherits(_Base):
    pass

class Extends(_Base):
    def forward(self, x):
        return super().forward(x) + 1

    @staticmethod
    def helper(x):
        return -x
"""
X = torch.tensor([0.5, 1.5])


@pytest.fixture
def recording(tmp_path, _own_imports):
    package = tmp_path / "recorded"
    package.mkdir()
    (package / "__init__.py").write_text(LIBRARY)
    for name in ("later", "never"):
        (package / f"{name}.py").write_text("def halved(x):\n    return x / 2\n")
    (tmp_path / "calls").mkdir()
    sys.path.insert(0, str(tmp_path))
    archive = Archive(tmp_path / "calls")
    recorder = Recorder(["recorded"], archive)
    yield sys.modules["recorded"], archive, recorder
    recorder.finish()


def values(archive, name):
    return [call.arrays[0].values.tolist() for call in archive.calls(f"recorded.{name}")]


def test_functions_and_methods_are_named_by_their_public_owners(recording):
    library, archive, recorder = recording
    library.Inherits()(X), library.Extends()(X), library.Extends.helper(X), library.tripled(X)
    __import__("recorded.later").later.halved(X)
    recorder.finish()
    names = ["Extends.forward", "Extends.helper", "Inherits.forward", "later.halved", "scaled", "tripled"]
    assert archive.names() == [f"recorded.{name}" for name in names]
    census = archive.census()
    assert census.public - census.called == {
        f"recorded.{one}" for one in ("compiled", "deprecated", "dispatched", "in_place")
    }
    assert census.never_imported == {"recorded.never"}


def test_arguments_are_copied_before_the_call(recording):
    library, archive, _ = recording
    library.in_place(X.clone())
    assert values(archive, "in_place") == [X.tolist()]


def test_few_of_many_calls_are_kept_and_a_late_setting_is_among_them(recording):
    library, archive, recorder = recording
    for i in range(3000):
        recorder.start_test(f"test_{i // 100}", None)
        library.scaled(X, 1.0 + i / 3000)
    library.scaled(X, factor=1000.0)
    calls = archive.calls("recorded.scaled")
    assert len(calls) <= 5 < MOST_KINDS
    assert ("factor", "value", "1e3") in calls[-1].features


def test_a_call_that_raises_or_cannot_be_saved_is_left_out_with_its_reason(recording):
    library, archive, recorder = recording
    with pytest.raises(KeyError):
        library.dispatched(X, how=None)
    library.scaled(torch.ones(MOST_ENTRIES + 1))
    module = library.Inherits()
    module.lock = threading.Lock()
    module(X)
    recorder.finish()
    assert archive.names() == ["recorded.scaled"]
    refusals = archive.census().refusals
    assert "more than 1,048,576 entries" in refusals["recorded.scaled"]
    assert "cannot pickle" in refusals["recorded.Inherits.forward"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_code_under_test_cannot_tell(recording):
    library, _, recorder = recording
    assert library.dispatched(X).tolist() == [1.0, 3.0]
    assert inspect.getfullargspec(library.scaled).args == ["x", "factor"]
    assert inspect.getsource(library.scaled).startswith("def scaled")
    assert pickle.loads(pickle.dumps(library.scaled)) is library.scaled
    assert pickle.loads(cloudpickle.dumps(library.tripled))(2.0) == 6.0
    assert copy.deepcopy(library.compiled) is pickle.loads(pickle.dumps(library.compiled))
    assert "multiply" in library.compiled.lower(1.0).as_text()
    assert torch.jit.script(library.Inherits())(X).tolist() == [2.0, 6.0]
    assert torch.compile(library.scaled, backend="eager", fullgraph=True)(X).tolist() == [1.0, 3.0]
    with pytest.warns(DeprecationWarning, match="old") as caught:
        library.deprecated(X)
    assert caught[0].filename == __file__
    recorder.finish()
    assert Path(library.scaled.__code__.co_filename).name == "__init__.py"
    assert vars(library.scaled) == {}
    assert type(library.compiled) is type(jax.jit(abs))


@pytest.mark.parametrize(
    ("call", "is_tracked"),
    [
        (lambda f: torch.func.vmap(f, 1)(torch.stack([X, 2 * X], 1)), False),
        (lambda f: torch.func.vmap(torch.func.grad(lambda x: f(x).sum()))(torch.stack([X, 2 * X])), True),
        (lambda f: torch.jit.trace(f, X, check_trace=False), False),
        (lambda f: jax.jit(f)(X.numpy()), False),
        (lambda f: jax.vmap(jax.jit(f), 1)(np.stack([X, 2 * X], 1)), False),
        (lambda f: jax.grad(jax.jit(lambda x: f(x).sum()))(X.numpy()), True),
        (lambda f: jax.jit(jax.vmap(jax.grad(lambda x: f(x).sum())))(np.stack([X, 2 * X])), True),
        (lambda f: jax.lax.scan(lambda c, x: (c, f(x)), 0, np.stack([X, 2 * X])), False),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_values_are_recorded_under_transforms(recording, call, is_tracked):
    library, archive, _ = recording
    call(library.scaled)
    jax.effects_barrier()
    assert values(archive, "scaled") == [X.tolist()]
    assert archive.calls("recorded.scaled")[0].arrays[0].form.is_tracked == is_tracked


def test_a_jax_program_is_left_alone_where_it_is_shown_or_transposed(recording):
    scaled, x = recording[0].scaled, jnp.ones(2)
    assert "gradconform" not in str(jax.make_jaxpr(scaled)(x))
    assert export.export(jax.jit(lambda x: scaled(x)))(x).call(x).tolist() == [2.0, 2.0]
    assert jax.linear_transpose(lambda x: scaled(x), x)(x)[0].tolist() == [2.0, 2.0]


def test_a_known_failure_of_any_variant_is_unexpected_only_once_all_pass():
    entries = parse_entries('[[expect]]\ncase = "sweep/f/*"\nkind = "error"\nreason = "Known."', Path("known.toml"))

    def outcomes(*statuses):
        cases = [Swept(str(i), Verdict("f", Result(status=one)), False) for i, one in enumerate(statuses)]
        return [record.outcome for record in judged(Judge(entries, {}), cases)]

    assert outcomes("pass", "error") == ["pass", "expected"]
    assert outcomes("pass", "pass") == ["unexpected-pass"] * 2


def test_a_function_that_an_interrupted_sweep_did_not_reach_is_undecided(recording):
    library, archive, recorder = recording
    library.scaled(X), library.tripled(1.0)
    recorder.finish()
    summary = Summary([], archive, is_verbose=False)
    assert (summary.functions(UNDECIDED), summary.functions(NOT_NUMERIC)) == (["recorded.scaled"], ["recorded.tripled"])
