"""Published attacks on a generator that calibrate a query's likelihood with a second likelihood."""

import numpy as np

from codeprivacy.core.validation import Positive, require
from codeprivacy.data.snippet import Snippet
from codeprivacy.data.source.syntax import rename_identifiers, words
from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tasks.membership.access.context import GenerativeContext
from codeprivacy.tasks.membership.access.generator import Probabilities
from codeprivacy.tasks.membership.method import Scores, attack

POPULATION_SIZE = 1000
RENAMED_ROLES = ("title", "local")
RESERVED_NAMES = ("self", "cls")


@attack("lowercase")
def score_lowercase(model: Probabilities, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """The loss in lower case, over the loss as written (Carlini et al., 2021)."""
    codes = [query.code for query in queries]
    return _compute_likelihoods(model, [code.lower() for code in codes]) / _compute_likelihoods(model, codes)


@attack("reference")
def score_reference(model: Probabilities, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """The likelihood minus the reference model's (Carlini et al., 2021)."""
    codes = [query.code for query in queries]
    return _compute_likelihoods(model, codes) - _compute_likelihoods(context.reference, codes)


@attack("recall")
def score_recall(
    model: Probabilities, context: GenerativeContext, queries: list[Snippet], *, shots: Positive[int] = 2
) -> Scores:
    """The likelihood after some non-members, over the likelihood alone (Xie et al., 2024).

    `shots` is the number of population functions in the prefix.
    """
    codes = [query.code for query in queries]
    prefix = "".join(f"{snippet.code}\n\n" for snippet in context.population[:shots])
    return _compute_likelihoods(model, codes, prefix) / _compute_likelihoods(model, codes)


@attack("neighbourhood")
def score_neighbourhood(
    model: Probabilities, context: GenerativeContext, queries: list[Snippet], *, copies: Positive[int] = 3
) -> Scores:
    """The likelihood minus that of copies with their identifiers renamed (Mattern et al., 2023).

    `copies` is the number of neighbours of each query.
    """
    population_words = [
        word for snippet in context.population[:POPULATION_SIZE] for word in words(snippet.code)
    ]
    names_by_role = {
        role: [word.text for word in population_words if word.role == role] for role in RENAMED_ROLES
    }
    codes = [query.code for query in queries]
    neighbours = [_build_neighbour(code, names_by_role, context.rng) for _ in range(copies) for code in codes]
    neighbour_likelihoods = _compute_likelihoods(model, neighbours).reshape(copies, -1)
    return _compute_likelihoods(model, codes) - neighbour_likelihoods.mean(axis=0)


@attack("rmia")
def score_rmia(
    model: Probabilities,
    context: GenerativeContext,
    queries: list[Snippet],
    *,
    population: Positive[int] = POPULATION_SIZE,
    a: float = 1.0,
    gamma: Positive[float] = 1.0,
) -> Scores:
    """The fraction of population code whose likelihood ratio the query exceeds (Zarifzadeh et al., 2024).

    `population` is the number of functions to compare with, `a` the offline scaling factor, and `gamma` the
    factor by which the query's ratio must exceed theirs.
    """
    require(0 <= a <= 1, f"a must be from 0 to 1, not {a}.")

    def compute_ratios(snippets: list[Snippet]) -> FloatArray:
        codes = [snippet.code for snippet in snippets]
        out_probabilities = np.exp(_compute_likelihoods(context.reference, codes))
        # The offline approximation: a reference that trained on the code would give a * out + 1 - a.
        marginal_probabilities = ((1 + a) * out_probabilities + 1 - a) / 2
        return np.exp(_compute_likelihoods(model, codes)) / marginal_probabilities

    population_ratios = np.sort(compute_ratios(context.population[:population]))
    exceeded_counts = np.searchsorted(population_ratios * gamma, compute_ratios(queries), side="right")
    return exceeded_counts / len(population_ratios)


def _build_neighbour(code: str, names_by_role: dict[str, list[str]], rng: np.random.Generator) -> str:
    """Return `code` with its function name and local variables replaced by draws from `names_by_role`."""
    code_words = words(code)
    used_names = {word.text for word in code_words}
    replacements: dict[str, str] = {}
    for word in code_words:
        if word.role not in names_by_role or word.text in RESERVED_NAMES or word.text in replacements:
            continue
        candidates = names_by_role[word.role]
        new_name = candidates[rng.integers(len(candidates))]
        while new_name in used_names or new_name in RESERVED_NAMES:
            new_name += "_"
        used_names.add(new_name)
        replacements[word.text] = new_name
    return rename_identifiers(code, replacements)


def _compute_likelihoods(model: Probabilities, texts: list[str], prefix: str = "") -> FloatArray:
    return np.array([tokens.likelihood for tokens in model.read(texts, prefix)])
