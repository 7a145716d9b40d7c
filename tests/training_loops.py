"""Small training loops, each with the first finding's kind or the status that watching it must give."""

import ctypes

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

LOOPS = {}
WRONG, ZEROED = "wrong-gradient", "zeroed-gradient"


def loop(expected, *words):
    """The words must be in what the last result prints. The loop returns its model."""

    def register(train):
        LOOPS[train.__name__] = train, expected, words
        return train

    return register


def network():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))


def loss_of(model, dtype=torch.float32):
    return functional.cross_entropy(model(torch.randn(12, 5).to(dtype)), torch.randint(3, (12,)))


def train(model, loss=loss_of, before_step=lambda model: None, optimiser=None):
    optimiser = optimiser or torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(2):
        optimiser.zero_grad()
        loss(model).backward()
        before_step(model)
        optimiser.step()
    return model


def through(middle):
    return train(network(), lambda model: loss_of(lambda x: model[4](middle(model[:4](x)))))


def accumulated(weights, between=lambda model: None):
    def loss(model):
        for weight in weights[:-1]:
            (weight * loss_of(model)).backward()
            between(model)
        return weights[-1] * loss_of(model)

    return loss


def divide_by(number):
    return lambda model: [parameter.grad.div_(number) for parameter in model.parameters()]


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor=1.0):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.detach().sin()

    @staticmethod
    def backward(ctx, cotangent):
        return ctx.factor * cotangent * ctx.saved_tensors[0].cos(), None


class NumpySine(Sine):
    @staticmethod
    def forward(ctx, x, factor):
        Sine.forward(ctx, x)
        return torch.from_numpy(np.sin(x.detach().numpy()))


class KernelSine(Sine):
    """It writes through a pointer, as a Triton kernel or a C extension does."""

    @staticmethod
    def forward(ctx, x, factor):
        Sine.forward(ctx, x)
        y = torch.zeros_like(x)
        into, given = (np.ctypeslib.as_array((ctypes.c_float * t.numel()).from_address(t.data_ptr())) for t in (y, x))
        into[:] = np.sin(given) - given
        return y + x


@loop("pass")
def convolutions():
    first = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout2d(0.2)
    last = nn.Conv2d(4, 4, 3), nn.LeakyReLU(), nn.RReLU(), nn.Hardtanh(), nn.Flatten(), nn.Linear(16, 3)
    model = nn.Sequential(*first, *last).to(memory_format=torch.channels_last)
    return train(model, lambda model: model(torch.randn(6, 1, 10, 10)).square().mean())


@loop("pass")
def recurrent():
    model = nn.LSTM(5, 4, 2, bidirectional=True, dropout=0.2, batch_first=True)
    return train(model, lambda model: model(torch.randn(3, 4, 5))[0].square().mean())


@loop("pass")
def tied_embedding_with_padding():
    def loss(model):
        ids = torch.randint(4, (3, 6))
        return functional.cross_entropy((model[1](model[0](ids)) @ model[0].weight.T).flatten(0, 1), ids.flatten())

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return train(nn.ModuleList([nn.Embedding(9, 8, padding_idx=0), layer]), loss)


@loop("pass")
def sparse_gradients():
    model = nn.Embedding(20, 4, sparse=True, max_norm=1.5)
    optimiser = torch.optim.SparseAdam(model.parameters())
    return train(model, lambda model: model(torch.randint(20, (9,))).sin().sum(), optimiser=optimiser)


@loop("pass")
def views_and_writes():
    def loss(model):
        rows = torch.zeros(12, 3)
        for start in range(0, 12, 4):
            rows[start : start + 4] = model(torch.randn(4, 5))
        rows[:, 0] *= 2
        rows[torch.arange(12) % 5 == 0] = 0.5
        return rows[::2].square().mean() + torch.fft.fft(rows).conj().imag.square().mean()

    return train(network(), loss)


@loop("pass")
def gradient_penalty():
    def loss(model):
        x = torch.randn(6, 5, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        return (slope.norm(dim=1) - 1).square().mean() + model(x).mean()

    return train(network(), loss)


@loop("pass")
def penalty_on_weights_at_zero():
    nn.init.zeros_((model := network())[2].bias)
    return train(model, lambda model: loss_of(model) + model[2].bias.abs().sum())


@loop("nonfinite-gradient")
def square_root_behind_a_mask():
    optimiser = torch.optim.SGD((model := nn.Linear(5, 3)).parameters(), 0.1)
    y = model(torch.randn(4, 5))
    torch.where(y > 0, y.sqrt(), 0).sum().backward()
    optimiser.step()
    return network()


@loop("pass")
def inner_loop_with_transforms():
    def loss(model):
        def inner(parameters, x):
            return torch.func.functional_call(model, parameters, x).square().mean()

        def adapted(x):
            slopes = torch.func.grad(inner)(parameters, x)
            return inner({name: value - 0.1 * slopes[name] for name, value in parameters.items()}, -x)

        parameters = dict(model.named_parameters())
        return torch.func.vmap(adapted)(torch.randn(3, 4, 5)).mean()

    return train(network(), loss)


@loop("pass")
def gradients_sent_in_sixteen_bits():
    return train(
        network(), before_step=lambda model: [one.grad.copy_(one.grad.bfloat16()) for one in model.parameters()]
    )


@loop("pass")
def in_float64():
    return train(network().double(), lambda model: loss_of(model, torch.float64))


@loop("pass", "Held fixed", "detach at training_loops.py")
def straight_through():
    return through(lambda h: h + (h.round() - h).detach())


@loop(ZEROED, "only through detach", "at the module 2", "Also wrong: 2.weight, 0.bias, 0.weight")
def detached_features():
    return through(lambda h: h.detach())


@loop(ZEROED, "only through item", "temperature.item()")
def temperature_as_a_float():
    model = network()
    model.temperature = nn.Parameter(torch.tensor(1.0))
    return train(model, lambda model: loss_of(lambda x: model(x) / model.temperature.item()))


@loop("pass", "1.weight, 1.bias, which this step's loss does not use")
def unused_head():
    return train(nn.ModuleList([network(), nn.Linear(3, 3)]), lambda model: loss_of(model[0]))


@loop(ZEROED, "No optimiser holds", "SGD(model[:4].parameters()")
def head_left_out():
    model = network()
    optimiser = torch.optim.SGD(model[:4].parameters(), 0.1)
    return train(model, optimiser=optimiser)


@loop(ZEROED, "zeroed-gradient  heads[0].bias[", "No optimiser holds")
def layers_in_a_plain_list():
    (model := network()).heads = [nn.Linear(3, 3)]
    return train(model, lambda model: loss_of(lambda x: model.heads[0](model(x))))


@loop("pass")
def sound_rule():
    return through(Sine.apply)


@loop(WRONG, "1.01 times", "Operation: Sine, whose rule is at training_loops.py", "Sine.apply(h, 1.01)")
def wrong_rule():
    return through(lambda h: Sine.apply(h, 1.01))


@loop("inconclusive", "a NumPy call in NumpySine", "twin=", "Not confirmed: 0.weight, 0.bias, 2.weight, 2.bias.")
def numpy_in_a_rule():
    return through(lambda h: NumpySine.apply(h, 1.0))


@loop("inconclusive", "a kernel in KernelSine", "Not confirmed: 0.weight")
def kernel_in_a_rule():
    return through(lambda h: KernelSine.apply(h, 1.0))


@loop("inconclusive", "gets no gradient, and may move the loss through a NumPy call")
def numpy_without_a_rule():
    return through(lambda h: torch.from_numpy(np.sin(h.detach().numpy())))


@loop("pass", "no_grad at training_loops.py")
def reentrant_checkpoint():
    def block(layer, h):
        with torch.no_grad():
            spread = h.std()
        return layer(h / spread)

    def forward(x):
        return model[4](checkpoint(block, model[2], model[:2](x), use_reentrant=True))

    return train(model := network(), lambda _: loss_of(forward))


@loop(ZEROED, "use_reentrant=False")
def reentrant_checkpoint_of_data():
    return train(network(), lambda model: loss_of(lambda x: model[4](checkpoint(model[:4], x, use_reentrant=True))))


def under_autocast(model):
    with torch.autocast("cpu", torch.bfloat16):
        return loss_of(model)


@loop("pass")
def autocast():
    return train(network(), under_autocast)


@loop(WRONG, "2.weight[", "not clipping", "grad.mul_(0.8)")
def autocast_with_one_gradient_shrunk():
    return train(network(), under_autocast, lambda model: model[2].weight.grad.mul_(0.8))


@loop("pass", "clipped by norm")
def clipped_by_norm():
    return train(network(), before_step=lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.05, foreach=True))


@loop("pass", "clipped by value")
def clipped_by_value():
    return train(network(), before_step=lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01))


def scaled_by(factor_for):
    def before_step(model):
        norm = sum(parameter.grad.norm().item() ** 2 for parameter in model.parameters()) ** 0.5
        for parameter in model.parameters():
            parameter.grad = parameter.grad * factor_for(norm)

    return train(network(), before_step=before_step)


@loop("pass", "clipped by norm")
def clipped_with_floats():
    return scaled_by(lambda norm: min(1, 0.05 / norm))


@loop(WRONG, "0.5 times", "no clipping accounts")
def halved_after_its_norm_is_logged():
    return scaled_by(lambda norm: 0.5)


def hooked(hook):
    model = network()
    model[2].bias.register_hook(hook)
    return train(model, accumulated([1, 1]))


@loop("pass", "clipped by value")
def clipped_in_a_hook():
    return hooked(lambda gradient: gradient.clamp(-0.001, 0.001))


@loop(WRONG, "2.bias[", "A hook changes", "1.01 * gradient")
def wrong_hook():
    return hooked(lambda gradient: 1.01 * gradient)


@loop("pass", "divided by 1000")
def own_loss_scale():
    return train(network(), accumulated([1000]), divide_by(1000))


@loop("pass", "divided by 3")
def averaged_afterwards():
    return train(network(), accumulated([1, 1, 1]), divide_by(3))


@loop(WRONG, "0.5 times", "grad.div_")
def averaged_twice():
    return train(network(), accumulated([0.5, 0.5]), divide_by(2))


@loop(WRONG, "cleared before the optimiser")
def cleared_between_batches():
    return train(network(), accumulated([0.5, 0.5], lambda model: model.zero_grad()))


@loop(ZEROED, "cleared before the optimiser")
def cleared_before_the_step():
    return train(network(), before_step=lambda model: model.zero_grad())


@loop("cache-leak", "Call zero_grad()")
def never_cleared():
    optimiser = torch.optim.SGD((model := network()).parameters(), 0.1)
    for _ in range(2):
        loss_of(model).backward()
        optimiser.step()
    return model


@loop(ZEROED, "before any backward pass")
def step_before_backward():
    optimiser, loss = torch.optim.SGD((model := network()).parameters(), 0.1), loss_of(model)
    optimiser.step()
    loss.backward()
    return model


def with_scaler(first_scale, step, **options):
    optimiser = torch.optim.AdamW((model := network()).parameters(), **options)
    scaler = torch.amp.GradScaler("cpu", init_scale=first_scale)
    for _ in range(10):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        step(scaler, optimiser)
    return model


@loop("pass")
def scaler_that_overflows_at_first():
    return with_scaler(2.0**22, lambda scaler, optimiser: (scaler.step(optimiser), scaler.update()))


@loop("pass")
def scaler_with_a_fused_optimiser():
    return with_scaler(2.0**22, lambda scaler, optimiser: (scaler.step(optimiser), scaler.update()), fused=True)


@loop("pass")
def overflow_in_the_last_batch_of_a_step():
    optimiser, scaler = torch.optim.SGD((model := network()).parameters(), 0.1), torch.amp.GradScaler("cpu", 64.0)
    for weights in ([1, 1e38], [1, 1], [1, 1]):
        for weight in weights:
            scaler.scale(weight * loss_of(model)).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    return model


@loop("pass")
def overflow_skipped_by_hand():
    def loss(model):
        accumulated([1, torch.inf])(model).backward()
        model.zero_grad()
        return loss_of(model)

    return train(network(), loss)


@loop(WRONG, "scaler.step(optimizer)")
def scaler_that_is_bypassed():
    return with_scaler(256.0, lambda scaler, optimiser: optimiser.step())


@loop("pass", "divided by 64", "clipped by norm")
def flat_master_copy():
    model = nn.Sequential(nn.LayerNorm(5), nn.Linear(5, 5), nn.LayerNorm(5)).bfloat16()
    parameters = list(model.parameters())[::-1]
    flat = torch.cat([parameter.detach().float().flatten() for parameter in parameters]).requires_grad_()
    optimiser = torch.optim.Adam([flat], 0.01)
    for _ in range(2):
        model.zero_grad()
        (64 * loss_of(lambda x: model(x).float(), torch.bfloat16)).backward()
        flat.grad = torch.cat([parameter.grad.float().flatten() for parameter in parameters]) / 64
        nn.utils.clip_grad_norm_([flat], 0.1)
        optimiser.step()
        for parameter, values in zip(parameters, flat.split([one.numel() for one in parameters]), strict=True):
            parameter.data.copy_(values.view_as(parameter))
    return model


def with_closure(clears):
    optimiser = torch.optim.LBFGS((model := network()).parameters(), 0.3, max_iter=6)

    def closure():
        if clears:
            optimiser.zero_grad()
        (loss := model(torch.ones(2, 5)).square().mean()).backward()
        return loss

    optimiser.step(closure)
    return model


@loop("pass", "the first 4 were checked")
def closure():
    return with_closure(clears=True)


@loop("cache-leak", "This is call 2")
def closure_that_never_clears():
    return with_closure(clears=False)


def adversaries(clears_critic):
    generator, critic = nn.Linear(2, 5), network()
    for_generator, for_critic = (torch.optim.SGD(player.parameters(), 0.1) for player in (generator, critic))
    fake = generator(torch.randn(4, 2))
    critic(fake).sin().mean().backward()
    for_generator.step()
    if clears_critic:
        for_critic.zero_grad()
    critic(fake.detach()).square().mean().backward()
    for_critic.step()
    return critic


@loop("pass", "critic.0.weight")
def two_players():
    return adversaries(clears_critic=True)


@loop("cache-leak", "critic.4.bias[")
def two_players_and_a_stale_critic():
    return adversaries(clears_critic=False)


@loop("pass")
def one_pass_for_two_optimisers():
    model = network()
    optimisers = [torch.optim.SGD(part.parameters(), 0.5) for part in (model[:2], model[2:])]
    loss_of(model).backward()
    for optimiser in optimisers:
        optimiser.step()
        optimiser.zero_grad()
    return model


@loop("pass")
def adversarial_inputs():
    def loss(model):
        model(x := torch.randn(6, 5, requires_grad=True)).square().mean().backward()
        model.zero_grad()
        return model(x.detach() + x.grad.clamp(-0.001, 0.001)).square().mean()

    return train(network().insert(1, nn.BatchNorm1d(8)), loss)


@loop("pass")
def optimisers_inside_backward():
    model = network()
    optimisers = {parameter: torch.optim.Adam([parameter]) for parameter in model.parameters()}
    for parameter in optimisers:
        parameter.register_post_accumulate_grad_hook(lambda parameter: optimisers[parameter].step())
    loss_of(model).backward()
    return model


@loop("pass")
def step_that_calls_its_parent():
    class Parent(torch.optim.SGD):
        def step(self):
            super().step()

    torch.optim.SGD(network().parameters())  # This gives the parent's step its hooks too.
    return train(model := network(), optimiser=Parent(model.parameters(), 0.1))


def compiled(backend, factor=1.0):
    torch.compiler.reset()
    model = network().insert(1, nn.BatchNorm1d(8)).insert(2, nn.Dropout(0.3))
    forward = torch.compile(lambda x: Sine.apply(model(x), factor), backend=backend)
    return train(model, lambda _: loss_of(forward))


@loop("pass")
def compiled_without_kernels():
    return compiled("aot_eager")


@loop(WRONG, "1.05 times")
def compiled_with_a_wrong_rule():
    return compiled("aot_eager", 1.05)
