"""Peers that only run a JSON list of texts through models."""

import argparse
import json
from pathlib import Path

import torch


def run_lm_eval(model_name, precision, texts):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    device = "cuda" if torch.cuda.is_available() else "cpu"
    requests = [Instance("loglikelihood", {}, ("", text), index) for index, text in enumerate(texts)]
    model = HFLM(model_name, dtype=precision, device=device, batch_size=16)
    return model.loglikelihood(requests, disable_tqdm=True)


def run_sentence_transformers(model_name, precision, texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(model_name).to(getattr(torch, precision))
    model.max_seq_length = 512
    return model.encode(texts)


PEERS = {"lm-eval": run_lm_eval, "sentence-transformers": run_sentence_transformers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("precision")
    parser.add_argument("texts", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    texts = json.loads(arguments.texts.read_bytes())
    for model_name in arguments.models:
        outputs = PEERS[arguments.peer](model_name, arguments.precision, texts)
        print(f"{model_name}: {len(outputs)} outputs")


if __name__ == "__main__":
    main()
