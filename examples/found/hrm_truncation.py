"""The gradient of transformers 5.27.1's HRM model differs from the slope of its logits, shown without gradconform."""

import torch
import transformers

torch.manual_seed(0)
ids = torch.randint(80, (2, 6))
sizes = {"vocab_size": 80, "hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 4, "head_dim": 8}


def compare(name, step=0.1, **settings):
    """The derivative by a factor on one weight, beside a five-point difference."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("hrm_text", num_hidden_layers=2, use_cache=False, **sizes, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).double().eval()
    path = "model.L_module.layers.0.mlp.down_proj.weight"

    def logit(factor):
        weights = {path: factor * model.get_parameter(path)}
        return torch.func.functional_call(model, weights, (ids,)).logits[0, -1, 0]

    factor = torch.ones((), dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(logit(factor), factor)
    near, far = (logit(1 + size) - logit(1 - size) for size in (step, 2 * step))
    print(f"{name}: gradient {gradient:.3g}, slope {(8 * near - far).item() / (12 * step):.3g}")


compare("as configured")
compare("with every cycle differentiated", L_bp_cycles=[3, 3])
