"""Watching the training libraries. `tox -e trainers` installs them."""

import pytest

import gradconform

lightning, accelerate, peft, transformers = map(
    pytest.importorskip, ("lightning", "accelerate", "peft", "transformers")
)
torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow]


def language_model(factor):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=32, attention_dropout=0.1, use_cache=False, **sizes)
    model = peft.get_peft_model(transformers.LlamaForCausalLM(config), peft.LoraConfig(r=2, target_modules=["v_proj"]))
    last = [parameter for name, parameter in model.named_parameters() if "lora_B" in name][-1]
    last.register_hook(lambda gradient: factor * gradient)
    return model


def examples():
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(32, (18, 8))]


def with_trainer(model, folder):
    options = {"gradient_accumulation_steps": 2, "gradient_checkpointing": True, "max_grad_norm": 0.01}
    quiet = {"save_strategy": "no", "report_to": "none", "use_cpu": True}
    arguments = transformers.TrainingArguments(folder, per_device_train_batch_size=3, max_steps=3, **options, **quiet)
    transformers.Trainer(model, arguments, train_dataset=examples()).train()


def with_accelerate(model, folder):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    optimiser, batches = torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(examples(), 3)
    model, optimiser, batches = accelerator.prepare(model, optimiser, batches)
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch).loss)
            optimiser.step()
            optimiser.zero_grad()


def with_lightning(model, folder):
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    (module := Module()).model = model
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.01, "max_steps": 3}
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, enable_progress_bar=False, **options)
    trainer.fit(module, torch.utils.data.DataLoader(examples(), 3))


@pytest.mark.parametrize("factor", [1.0, 1.02])
@pytest.mark.parametrize("train", [with_trainer, with_accelerate, with_lightning])
def test_a_library_trains_the_same_weights_and_a_planted_fault_is_named(train, factor, tmp_path):
    def weights():
        transformers.set_seed(0)
        train(model := language_model(factor), str(tmp_path))
        return model.state_dict()

    plain = weights()
    with gradconform.watch() as watched:
        torch.testing.assert_close(weights(), plain, rtol=0, atol=0)
    assert bool(watched) == (factor == 1), watched
    assert all("layers.1.self_attn.v_proj.lora_B" in one.findings[0].argument for one in watched.results if not one)
