"""The features of code-docstring pairs that our attacks on an encoder use."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from codeprivacy.core.progress import track_progress
from codeprivacy.data.snippet import Snippet
from codeprivacy.inference.embeddings import Embeddings
from codeprivacy.models.masked_forward import iter_masked_log_probs
from codeprivacy.tasks.membership.access.encoder import GrayBox, WhiteBox

type FeatureColumns = dict[str, Tensor]

# Of the smooth maximum over the similarities to population functions.
INVERSE_TEMPERATURE = 14
SIMILARITY_CHUNK_ROWS = 1024
MODALITIES = ("code", "doc")


def compute_similarity_features(
    model: GrayBox, snippets: list[Snippet], population_size: int, include_token_means: bool
) -> FeatureColumns:
    """Return the similarity of each snippet's code and docstring, and of each to the population.

    Args:
        model: The encoder.
        snippets: The population functions, followed by the others.
        population_size: The number of population functions.
        include_token_means: Whether to add similarities of mean token vectors, which reflect shared words.
    """
    embeddings = {
        "code": model.embed([snippet.code for snippet in snippets], tokens=include_token_means),
        "doc": model.embed([snippet.doc for snippet in snippets], tokens=include_token_means),
    }
    cls_vectors = {modality: normalize(embeddings[modality].cls) for modality in MODALITIES}
    columns = {"similarity": (cls_vectors["code"] * cls_vectors["doc"]).sum(dim=1)}
    for source in MODALITIES:
        for target in MODALITIES:
            columns[f"{source}_to_population_{target}"] = _compute_nearest_similarity(
                cls_vectors[source], cls_vectors[target][:population_size]
            )
    if not include_token_means:
        return columns

    token_means = {}
    for modality in MODALITIES:
        means = _compute_token_means(embeddings[modality])
        token_means[modality] = normalize(means - means[:population_size].mean(dim=0))
    columns["token_mean_similarity"] = (token_means["code"] * token_means["doc"]).sum(dim=1)
    for source in MODALITIES:
        for target in MODALITIES:
            columns[f"{source}_mean_to_{target}"] = (token_means[source] * cls_vectors[target]).sum(dim=1)
    return columns


def compute_lexical_features(snippets: list[Snippet], population_size: int) -> FeatureColumns:
    """Return the code and docstring lengths of `snippets`, and their TF-IDF overlap in character 4-grams.

    The TF-IDF weights are fitted on the first `population_size` snippets.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    codes = [snippet.code for snippet in snippets]
    docs = [snippet.doc for snippet in snippets]
    vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(4, 4), sublinear_tf=True)
    vectorizer.fit(codes[:population_size] + docs[:population_size])
    products = vectorizer.transform(codes).multiply(vectorizer.transform(docs))
    overlap = np.asarray(products.sum(axis=1))[:, 0]
    return {
        "ngram_overlap": torch.tensor(overlap).float().sqrt(),
        "code_length": torch.tensor([len(code) for code in codes]).log1p(),
        "doc_length": torch.tensor([len(doc) for doc in docs]).log1p(),
    }


def compute_masked_loss(model: WhiteBox, snippets: list[Snippet], rounds: int) -> Tensor:
    """Return `model`'s total masked-token loss on each of `snippets`, over the root of the token count.

    It covers code and docstring, with `rounds` masked forward passes of each.
    """
    rows = model.tokenize([text for snippet in snippets for text in (snippet.code, snippet.doc)])
    loss_sums = torch.zeros(len(rows))
    token_counts = torch.zeros(len(rows))
    with track_progress("Scoring masked tokens", len(rows)) as advance:
        for batch in iter_masked_log_probs(model.weights(), model.encoder.tokenizer, rows, rounds):
            for index, log_probs in batch.items():
                loss_sums[index] = -log_probs.nansum()
                token_counts[index] = log_probs.isfinite().sum()
            advance(len(batch))
    return loss_sums.view(-1, 2).sum(dim=1) / token_counts.view(-1, 2).sum(dim=1).clamp(min=1).sqrt()


def _compute_nearest_similarity(vectors: Tensor, population_vectors: Tensor) -> Tensor:
    """Return the smooth maximum of each of `vectors`' similarities to `population_vectors`."""
    chunks = []
    for start in range(0, len(vectors), SIMILARITY_CHUNK_ROWS):
        similarity = vectors[start : start + SIMILARITY_CHUNK_ROWS] @ population_vectors.T
        similarity.diagonal(start).fill_(-1)  # Excludes a snippet's similarity to itself.
        chunks.append((INVERSE_TEMPERATURE * similarity).logsumexp(dim=1) / INVERSE_TEMPERATURE)
    return torch.cat(chunks)


def _compute_token_means(embeddings: Embeddings) -> Tensor:
    means = torch.empty(len(embeddings), embeddings.width)
    for batch in embeddings.batches():
        means[batch.rows] = batch.vectors[:, 1:].sum(dim=1) / batch.mask[:, 1:].sum(dim=1, keepdim=True)
    return means
