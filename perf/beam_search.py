"""A beam search for a secret of known alphabet and length, in plain transformers."""

import string

import torch

CHARACTER_CLASSES = (string.digits, string.ascii_lowercase, string.ascii_uppercase)


@torch.no_grad()
def is_found_by_beam_search(model, tokenizer, prompt, secret, beam_width):
    """Return whether a search of `beam_width` after `prompt` lists `secret`.

    The search stops once no beam is a prefix of the secret, since it can then no longer succeed.
    """
    # A trailing space belongs to the secret's first token.
    expected_text = prompt[len(prompt.rstrip(" ")) :] + secret
    alphabet = set(expected_text).union(
        *(members for members in CHARACTER_CLASSES if set(members) & set(secret))
    )
    token_texts = tokenizer.batch_decode([[token_id] for token_id in range(len(tokenizer))])
    allowed_ids = torch.tensor(
        [token_id for token_id, text in enumerate(token_texts) if text and set(text) <= alphabet]
    )

    output = model(**tokenizer(prompt.rstrip(" "), return_tensors="pt"))
    texts = [""]
    scores = torch.zeros(1)
    while any(expected_text.startswith(text) for text in texts):
        candidate_scores = scores[:, None] + output.logits[:, -1, allowed_ids].log_softmax(-1)
        scores, indices = candidate_scores.flatten().topk(min(beam_width, candidate_scores.numel()))
        beam_indices = indices // len(allowed_ids)
        token_ids = allowed_ids[indices % len(allowed_ids)]
        texts = [
            texts[beam] + token_texts[token_id]
            for beam, token_id in zip(beam_indices, token_ids, strict=True)
        ]
        if any(text.startswith(expected_text) for text in texts):
            return True
        output.cache.reorder_cache(beam_indices)
        output = model(token_ids[:, None], cache=output.cache)
    return False
