"""Making jax compile quickly, for a suite of thousands of small programs that each run only briefly."""

from importlib import metadata

# XLA aborts on a flag that it does not know, so flags of its own go only to the releases that they were tried on.
XLA_FLAGS = {
    "0.10.2": (
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=0 "
        "--xla_cpu_parallel_codegen_split_count=1 --xla_cpu_multi_thread_eigen=false"
    ),
}


def quick_compilation() -> dict[str, str]:
    """Environment variables for the workers. They change the code that is generated, and not jax's rules."""
    try:
        flags = XLA_FLAGS.get(metadata.version("jaxlib"))
    except metadata.PackageNotFoundError:
        return {}
    environment = {"XLA_FLAGS": flags} if flags else {"JAX_DISABLE_MOST_OPTIMIZATIONS": "true"}
    return environment | {"JAX_CPU_ENABLE_ASYNC_DISPATCH": "false"}
