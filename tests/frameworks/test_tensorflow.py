"""What users of TensorFlow hand over: Keras models, modules, variables, custom gradients and traced functions."""

import queue
import subprocess
import sys

import numpy as np
import pytest
from problems.kit import normal

import gradconform
from frameworks.shared import line_of, marked, run_example
from gradconform.kit import self_test

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")


def array(*shape, dtype="float32", seed=0):
    return tf.cast(normal(*shape, seed=seed), dtype)


def scaling_gradient(factor):
    return tf.custom_gradient(lambda x: (tf.identity(x), lambda cotangent: factor * cotangent))


class Head(keras.layers.Layer):
    def __init__(self, factor, **options):
        super().__init__(**options)
        self.tap = scaling_gradient(factor)

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1], 2))

    def call(self, x):
        return x @ self.tap(tf.cast(self.kernel, x.dtype))


def network(factor=1.0, dtype="float32"):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Dense(8, "gelu", name="hidden", dtype=dtype),
        keras.layers.RMSNormalization(name="norm", dtype=dtype),
        Head(factor, name="head", dtype=dtype),
    ]
    return keras.Sequential([keras.Input((4,)), *layers])


class Affine(tf.Module):
    def __init__(self, factor=1.0):
        self.weights = [tf.Variable(array(4, 2)), tf.Variable(array(2))]
        self.parts = {"gains": (tf.Variable(1.5),)}
        self.calls, self.factor = tf.Variable(0), factor

    @tf.function
    def __call__(self, x):
        self.calls.assign_add(1)
        return tf.tanh(
            self.parts["gains"][0] * x @ self.weights[0] + scaling_gradient(self.factor)(1 * self.weights[1])
        )


@pytest.mark.parametrize("backend", ["tensorflow", "tensorflow-function"])
@pytest.mark.parametrize("model", [network, Affine])
def test_self_test(backend, model):
    assert not self_test(backend, model=model()).keys() & {"forward", "complex reverse", "reverse-over-reverse"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "mixed_bfloat16"])
def test_a_keras_model_passes_and_keeps_its_weights(dtype):
    model = network(dtype=dtype)
    before = [(weight.value, weight.numpy()) for weight in model.weights]
    result = gradconform.check(model, array(3, 4))
    assert result, str(result)
    assert result.version == f"tensorflow {tf.__version__}"
    assert {"hidden.kernel", "hidden.bias", "norm.scale", "head.kernel"} <= result.resolution.keys()
    for weight, (variable, values) in zip(model.weights, before, strict=True):
        assert weight.value is variable
        assert np.array_equal(weight.numpy(), values)


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 0.99), ("bfloat16", 0.8), ("mixed_bfloat16", 0.8)])
def test_a_wrong_weight_is_named(dtype, factor):
    result = gradconform.check(network(factor, dtype), array(3, 4))
    assert [(one.kind, one.argument) for one in result.findings] == [("wrong-gradient", "head.kernel")], str(result)


def test_a_frozen_layer_is_left_out():
    model = network(0.5)
    model.get_layer("head").trainable = False
    result = gradconform.check(model, array(3, 4))
    assert result, str(result)
    assert "head.kernel" not in result.resolution


def test_an_unbuilt_layer_is_refused():
    with pytest.raises(gradconform.UsageError, match="not built"):
        gradconform.check(keras.layers.Dense(2), array(3, 4))


def test_a_model_in_training_mode_passes_and_keeps_its_statistics():
    keras.utils.set_random_seed(0)
    tokens, layers = keras.Input((4,), dtype="int32"), keras.layers
    h = layers.Dropout(0.2)(layers.BatchNormalization(name="norm")(layers.Embedding(7, 4)(tokens)))
    model = keras.Model(tokens, layers.GRU(2)(h))
    result = gradconform.check(model, tf.constant([[1, 2, 3, 1], [4, 5, 6, 0]]), kwargs={"training": True}, checks=[])
    assert result, str(result)
    assert not model.get_layer("norm").moving_mean.numpy().any()


@pytest.mark.parametrize(("factor", "arguments"), [(1.0, []), (0.9, ["weights[1]"])])
def test_a_module_with_a_traced_method(factor, arguments, tmp_path):
    module = Affine(factor)
    module(array(3, 4))
    result = gradconform.check(module, array(3, 4))
    assert ([one.argument for one in result.findings], bool(result)) == (arguments, not arguments), str(result)
    assert 'parts["gains"][0]' in result.resolution or arguments
    assert module.calls.numpy() == 1
    tf.train.Checkpoint(module).save(tmp_path / "still-fit-to-save")


@pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function], ids=["plain", "traced"])
@pytest.mark.parametrize("kind", [tf.Variable, keras.Variable], ids=["tf", "keras"])
@pytest.mark.parametrize(("factor", "arguments"), [(1.0, []), (0.5, ["weight"])])
def test_a_variable_in_a_closure_is_checked(wrap, kind, factor, arguments):
    weight, frozen = kind(array(4)), kind(array(4), trainable=False)
    result = gradconform.check(wrap(lambda x: x * scaling_gradient(factor)(weight * frozen)), array(4, seed=1))
    assert [one.argument for one in result.findings] == arguments, str(result)
    assert arguments or result.resolution.keys() == {"weight", "x"}


def test_a_variable_that_cannot_be_reached_prevents_a_pass():
    hidden = queue.SimpleQueue()
    hidden.put(tf.Variable(array(4)))

    def fn(x):
        hidden.put(weight := hidden.get())
        return x * weight

    assert "shape (4,)" in gradconform.check(fn, array(4)).reason


def test_the_stopped_mean_of_layer_normalisation_spoils_only_the_second_derivative():
    layer, x = keras.layers.LayerNormalization(), array(3, 4)
    layer(x)
    assert gradconform.check(layer, x).findings[0].kind == "wrong-second-order"
    assert gradconform.check(layer, x, checks=["value", "history", "forward"])


def test_a_variable_stays_one_and_its_sliced_gradient_is_summed():
    table = tf.Variable(array(5, 2))
    result = gradconform.check(lambda table: tf.sin(table.sparse_read([0, 3, 3])), table)
    assert result, str(result)


@pytest.mark.parametrize(("slope", "status"), [(tf.cos, "pass"), (tf.sin, "fail")])
def test_a_rule_around_numpy(slope, status):
    @tf.custom_gradient
    def sine(x):
        return tf.constant(np.sin(x.numpy())), lambda cotangent: cotangent * slope(x)

    result = gradconform.check(sine, array(4))
    assert result.status == status, str(result)


def test_the_line_of_a_stopped_gradient():
    def fn(x):
        y = tf.sin(x)
        z = tf.stop_gradient(y)  # here
        return z * x

    assert line_of(gradconform.check(fn, array(4))) == marked(fn)


@pytest.mark.parametrize(("factor", "status"), [(1.0, "pass"), (0.9, "fail")])
def test_a_kernel_for_bfloat16_is_judged_by_its_twin(factor, status):
    def plain(x, weight):
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-5) * weight

    def kernel(x, weight):
        assert x.dtype == tf.bfloat16
        return tf.cast(plain(tf.cast(x, tf.float32), tf.cast(scaling_gradient(factor)(weight), tf.float32)), x.dtype)

    result = gradconform.check(kernel, array(8, 16, dtype="bfloat16"), array(16, dtype="bfloat16"), twin=plain)
    assert result.status == status, str(result)


def test_the_example_in_the_manual():
    assert run_example("TensorFlow")


@pytest.mark.parametrize(("backend", "status"), [("tensorflow", "pass"), ("tensorflow-function", "inconclusive")])
def test_a_graph_that_draws_other_random_numbers_is_no_fault(backend, status):
    result = gradconform.check(lambda x: tf.nn.dropout(x, 0.3), array(4, 8), backend=backend)
    assert result.status == status, str(result)


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
def test_a_function_with_an_input_signature(factor, status):
    tap = scaling_gradient(factor)
    fn = tf.function(lambda x: tf.tanh(tap(x)), input_signature=[tf.TensorSpec((None,), tf.float32)])
    result = gradconform.check(fn, array(4), checks=[])
    assert result.status == status, str(result)


def test_a_weight_that_a_concrete_function_is_bound_to_is_not_confirmed():
    model, x = tf.Module(), array(4)
    model.weight = tf.Variable(array(4, seed=1))
    concrete = tf.function(lambda x: model.weight * x).get_concrete_function(x)
    result = gradconform.check(lambda model, x: concrete(x), model, x, checks=[])
    assert result.status == "inconclusive"
    assert "reads the original" in result.reason
    assert "Not confirmed: model.weight." in result.reason


def test_a_loop_that_cannot_be_batched_logs_nothing(caplog):
    result = gradconform.check(lambda x: tf.scan(lambda a, b: tf.tanh(a + b), x), array(3, 2), checks=["batched"])
    assert result
    assert "batched inputs" in result.not_checked
    assert not caplog.records


def test_nested_loops_in_a_trace_say_why_they_are_not_batched():
    @tf.function
    def nested(x):
        y = x
        for _ in tf.range(3):
            for _ in tf.range(2):
                y = tf.sin(y) * x
        return y

    result = gradconform.check(nested, array(3, dtype="float64"), checks=["batched"])
    assert result
    assert result.not_checked["batched inputs"].startswith("ValueError: Required handle data not set")


def test_a_model_says_why_it_is_not_batched():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    result = gradconform.check(model, array(3, 4), checks=["batched"])
    assert result.not_checked["batched inputs"] == "a model's variables cannot be batched"


def test_running_statistics_are_put_back_in_a_model_that_is_not_checked():
    model = keras.layers.BatchNormalization()
    model.build((6, 3))
    assert gradconform.check(lambda x: model(x, training=True), array(6, 3), domain=(-100, 100), checks=[])
    assert (model.moving_mean.numpy().tolist(), model(array(6, 3)).shape) == ([0] * 3, (6, 3))


def test_arrays_keep_their_device():
    script = """
import tensorflow as tf, gradconform
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
with tf.device("CPU:1"):
    x, w = tf.identity(tf.constant([0.3, 1.1])), tf.Variable([0.5, 2.0])
devices = set()
assert gradconform.check(lambda x, w: devices.update([x.device, w.device]) or x * w, x, w, checks=[])
assert devices == {x.device}, devices
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
