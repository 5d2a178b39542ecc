"""The peers of generation.py, as their users would write them. Prints one JSON object."""

import argparse
import json
import time

from human_eval.data import read_problems
from tokenizers import Tokenizer

STOP_STRINGS = ["\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\n```"]
BATCH_SIZE = 32
SAMPLING = {"temperature": 0.8, "top_p": 0.95}


def run_generate(prompts, arguments):
    """Return the completions of `prompts` by `transformers.generate`, and the seconds spent generating."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=arguments.precision, device_map="auto"
    )
    sampling = {"do_sample": True, "top_k": 0, **SAMPLING} if arguments.samples > 1 else {"do_sample": False}
    rows = [prompt for prompt in prompts for _ in range(arguments.samples)]
    texts = []
    start_time = time.perf_counter()
    for start in range(0, len(rows), BATCH_SIZE):
        inputs = tokenizer.pad({"input_ids": rows[start : start + BATCH_SIZE]}, return_tensors="pt")
        token_ids = model.generate(
            **inputs.to(model.device),
            max_new_tokens=arguments.new_tokens,
            stop_strings=STOP_STRINGS,
            tokenizer=tokenizer,
            **sampling,
        )
        texts += tokenizer.batch_decode(token_ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return texts, time.perf_counter() - start_time


def run_generate_batch(prompts, arguments):
    """Use transformers' continuous batching. It has no stop strings, so only short outputs compare fairly."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=arguments.precision, device_map="auto"
    )
    config = GenerationConfig(
        max_new_tokens=arguments.new_tokens, do_sample=False, eos_token_id=tokenizer.eos_token_id
    )
    start_time = time.perf_counter()
    batching = ContinuousBatchingConfig(num_blocks=128, max_batch_tokens=512)
    outputs = model.generate_batch(prompts, config, batching, progress_bar=False)
    texts = [
        tokenizer.decode(output.generated_tokens, skip_special_tokens=True) for output in outputs.values()
    ]
    return texts, time.perf_counter() - start_time


def run_vllm(prompts, arguments):
    """Use vLLM's offline API."""
    import torch
    from vllm import LLM, SamplingParams

    engine = LLM(
        arguments.model,
        dtype=arguments.precision,
        enforce_eager=not torch.cuda.is_available(),
        generation_config="vllm",
    )
    sampling = SAMPLING if arguments.samples > 1 else {"temperature": 0}
    start_time = time.perf_counter()
    outputs = engine.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        SamplingParams(n=arguments.samples, max_tokens=arguments.new_tokens, stop=STOP_STRINGS, **sampling),
    )
    return [sample.text for output in outputs for sample in output.outputs], time.perf_counter() - start_time


PEERS = {"generate": run_generate, "generate_batch": run_generate_batch, "vllm": run_vllm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("model")
    parser.add_argument("precision")
    for name in ("problems", "samples", "new_tokens"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()

    # Prompts end where the harness ends them: GPT-2 has a token for the last newline, and SmolLM2 doesn't.
    ending = "\n" if "gpt2" in arguments.model else ""
    # They have the harness's tokens too: AutoTokenizer splits SmolLM2's digits differently from its file.
    tokenizer = Tokenizer.from_pretrained(arguments.model)
    problems = list(read_problems().values())[: arguments.problems]
    prompts = [tokenizer.encode(problem["prompt"].rstrip() + ending).ids for problem in problems]

    texts, seconds = PEERS[arguments.peer](prompts, arguments)
    for stop_string in STOP_STRINGS:
        texts = [(ending + text).partition(stop_string)[0] for text in texts]
    print("\n" + json.dumps({"seconds": seconds, "texts": texts}))


if __name__ == "__main__":
    main()
