"""Applying the masked-LM head to selected positions gives the outputs of the full forward pass."""

import pytest
import torch
import transformers
from codeprivacy.models.masked_forward import run_masked_forward


@pytest.mark.parametrize("model_type", ["roberta", "bert", "distilbert"])
def test_outputs_equal_the_full_forward_pass(model_type):
    config = transformers.AutoConfig.for_model(model_type, hidden_size=24, num_hidden_layers=1, vocab_size=50)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    token_ids = torch.arange(10, 22).view(2, 6)
    is_selected = torch.arange(12).view(2, 6) % 5 == 1
    first_states, logits = run_masked_forward(model, token_ids, token_ids > 0, is_selected)
    expected = model(token_ids, output_hidden_states=True)
    torch.testing.assert_close(first_states, expected.hidden_states[-1][:, 0])
    torch.testing.assert_close(logits, expected.logits[is_selected])
