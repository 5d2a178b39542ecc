from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from codeprivacy import Sampling
from codeprivacy.inference.engines.sampling import sample_next_tokens

SAMPLE_COUNT = 6000


def test_sampling_follows_the_tempered_nucleus():
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(SAMPLE_COUNT, 4) * 2
    sequences = [SimpleNamespace(seed=seed, generated_ids=[]) for seed in range(SAMPLE_COUNT)]
    counts = Counter(sample_next_tokens(logits, sequences, Sampling(temperature=2, top_p=0.8)))
    frequencies = [counts[token_id] / SAMPLE_COUNT for token_id in range(4)]
    assert frequencies == pytest.approx([0, 5 / 9, 1.5 / 9, 2.5 / 9], abs=0.02)
    assert counts[0] == 0
