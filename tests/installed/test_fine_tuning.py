"""A decoder's loss, AdamW, clipping and LoRA against PyTorch. Run these under `./dev torch`."""

import numpy as np
import pytest
import torch
from test_huggingface import tiny_model

RATE, DECAY, NORM = 0.01, 0.1, 0.5


class Adapted(torch.nn.Module):
    def __init__(self, layer, a):
        super().__init__()
        self.layer = layer
        self.a = torch.nn.Parameter(a)
        self.b = torch.nn.Parameter(torch.zeros(layer.out_features, len(a)))

    def forward(self, x):
        return self.layer(x) + x @ self.a.T @ self.b.T


def batches():
    for step in range(4):
        ids = torch.randint(1, 97, (2, 9), generator=torch.Generator().manual_seed(step))
        labels = ids.clone()
        labels[0, : step + 1] = -100
        yield {"input_ids": ids, "labels": labels}


def assert_same_losses(session, model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, weight_decay=DECAY)
    # A batch comes round again, so its loss shows each update since.
    for batch in [*batches(), *batches()]:
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(trained, NORM) > NORM
        optimizer.step()
        feeds = {name: x.numpy() for name, x in batch.items()} | {"learning_rate": RATE}
        np.testing.assert_allclose(session.run(feeds)["cross_entropy"], loss.item(), rtol=2e-4)


def session_of(grapnel, folder, **options):
    return grapnel.Session(
        folder,
        train=True,
        optimizer="adamw",
        weight_decay=DECAY,
        clip_norm=NORM,
        state=True,
        **options,
    )


@pytest.mark.parametrize("case", ["llama", "gpt2", "mixtral"])
def test_adamw_with_clipping_follows_pytorch(grapnel, tmp_path, case):
    model = tiny_model(case)
    model.save_pretrained(tmp_path)
    assert_same_losses(session_of(grapnel, tmp_path), model.requires_grad_(True))


def test_adapters_follow_pytorch(grapnel, tmp_path):
    model = tiny_model("llama")
    model.save_pretrained(tmp_path)
    # At a rate of zero, a step gives each weight as it starts.
    first = grapnel.Session(tmp_path, train=True, optimizer="sgd", lora=4).run(
        {"input_ids": np.ones((1, 2), np.int64), "learning_rate": 0.0}
    )
    layers = [name for name, _ in model.named_modules() if name.endswith("_proj")]
    assert sum(name.endswith(".next") for name in first) == 2 * len(layers)
    for name in layers:
        a = torch.tensor(first[f"{name}.lora_A.weight.next"])
        model.set_submodule(name, Adapted(model.get_submodule(name), a))
    assert_same_losses(session_of(grapnel, tmp_path, lora=4), model)
