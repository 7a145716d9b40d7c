"""Keras 3 on jax and on torch. Each runs in a process of its own, since Keras takes its backend as it is imported."""

import importlib.util
import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("backend", [pytest.param("jax", marks=pytest.mark.slow), "torch"])
def test_the_weights_of_a_keras_model_are_judged(backend):
    if not importlib.util.find_spec("keras"):
        pytest.skip("Keras is not installed")
    run = subprocess.run(
        [sys.executable, __file__], env=os.environ | {"KERAS_BACKEND": backend}, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def main():
    import keras
    import numpy as np

    from gradconform import UsageError, check

    class Gain(keras.layers.Layer):
        def __init__(self, is_stopped):
            super().__init__(name="gain")
            self.is_stopped, self.scale = is_stopped, self.add_weight(shape=(2,), initializer="ones", name="scale")

        def call(self, x):
            return x * (keras.ops.stop_gradient(self.scale) if self.is_stopped else self.scale)

    def model(is_stopped):
        layers = [keras.layers.Dense(2, "tanh", name="dense"), keras.layers.BatchNormalization(name="norm")]
        return keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dropout(0.2, seed=1), Gain(is_stopped)])

    keras.utils.set_random_seed(0)
    x = keras.ops.convert_to_tensor(np.random.default_rng(0).standard_normal((5, 3)).astype("float32"))
    sound, faulty = model(False), model(True)
    before = [keras.ops.convert_to_numpy(variable) for variable in sound.variables]
    result = check(sound, x, kwargs={"training": True}, checks=["value", "history"])
    assert result, str(result)
    assert {"dense.kernel", "dense.bias", "norm.gamma", "norm.beta", "gain.scale"} < set(result.resolution), str(result)
    assert all(map(np.array_equal, before, map(keras.ops.convert_to_numpy, sound.variables)))

    result = check(lambda x: keras.ops.sum(faulty(x) ** 2), x, checks=[])
    assert [(found.kind, found.argument) for found in result.findings] == [("zeroed-gradient", "gain.scale")], str(
        result
    )
    assert check(faulty, x, checks=[], allow_detach=True)
    with pytest.raises(UsageError, match="not built"):
        check(keras.layers.Dense(2), x)
    if keras.backend.backend() == "torch":
        import torch

        result = check(torch.nn.Sequential(faulty, torch.nn.Tanh()), x, checks=[])
        assert "scale" in result.findings[0].argument, str(result)


if __name__ == "__main__":
    main()
