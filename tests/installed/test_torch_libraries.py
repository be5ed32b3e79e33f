"""Stock models of other libraries, changed only by the line that compiles them."""

import re

import pytest
import torch
import transformers
from command import ROOT
from sentence_transformers import SentenceTransformer
from test_torch_backend import assert_close, compiled, runs  # noqa: F401

pytestmark = pytest.mark.usefixtures("runs")


def test_the_guide_with_its_timm_model():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/pytorch.md").read_text(), re.S)
    exec("".join(blocks), {})


def test_sentence_transformers_encode():
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = ["A grapnel is a small anchor.", "It has several flukes, and a rope.", "Throw it."]
    expected = encoder.encode(texts, batch_size=2)
    encoder.compile(backend="grapnel", options={"strict": True})
    assert_close(encoder.encode(texts, batch_size=2), expected)


def assert_generates_the_same(model, **inputs):
    settings = {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
    expected = model.generate(**inputs, **settings)
    model.forward = compiled(model.forward)
    assert model.generate(**inputs, **settings).tolist() == expected.tolist()


def test_generate_for_smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A grapnel is", return_tensors="pt")
    assert_generates_the_same(model, **prompt)


def test_generate_for_whisper():
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    assert_generates_the_same(model, input_features=torch.randn(1, 80, 3000), language="en")
