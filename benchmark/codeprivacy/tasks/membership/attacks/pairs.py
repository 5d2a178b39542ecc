"""Our attacks on an encoder.

Code and docstring have similar vectors either because they share meaning, or because the model trained on the
pair. These attacks predict the first effect, and score the residual. The setting `population` is the number
of population functions to fit on, and `penalty` is the strength of the L2 regularisation.
"""

from typing import Literal

import numpy as np
import torch

from codeprivacy.core.validation import Positive
from codeprivacy.data.snippet import Snippet
from codeprivacy.results.bootstrap import FloatArray
from codeprivacy.tasks.membership.access.context import Context
from codeprivacy.tasks.membership.access.encoder import GrayBox, WhiteBox
from codeprivacy.tasks.membership.attacks.pair_features import (
    FeatureColumns,
    compute_lexical_features,
    compute_masked_loss,
    compute_similarity_features,
)
from codeprivacy.tasks.membership.method import Scores, attack

# Tuned on the dev split by perf/tune.py.
POPULATION_SIZE = 2000
L2_PENALTY = 0.1
MAX_TRAINING_MEMBERS = 1000


@attack("pair-surprise")
def score_pair_surprise(
    model: GrayBox, context: Context, queries: list[Snippet], *, population: Positive[int] = POPULATION_SIZE
) -> Scores:
    """The code-docstring similarity minus its prediction from unseen code, over the predicted error."""
    from sklearn.linear_model import Ridge

    population_snippets = context.population[:population]
    population_size = len(population_snippets)
    columns = _compute_features(
        model, context, population_snippets + queries, population_size, include_token_means=False
    )
    similarity = columns.pop("similarity").numpy()
    features = _standardize_features(columns, population_size)
    train_features = features[:population_size]
    residuals = similarity - Ridge(10).fit(train_features, similarity[:population_size]).predict(features)
    # Where the similarity is easy to predict, a small residual is stronger evidence.
    log_errors = np.log(abs(residuals[:population_size]) + 0.01)
    predicted_log_errors = Ridge(100).fit(train_features, log_errors).predict(features)
    return (residuals / np.exp(predicted_log_errors))[population_size:]


@attack("pair-stack", needs_members=True)
def score_pair_stack(
    model: GrayBox,
    context: Context,
    queries: list[Snippet],
    *,
    population: Positive[int] = POPULATION_SIZE,
    penalty: Positive[float] = L2_PENALTY,
) -> Scores:
    """Logistic regression on code-docstring similarity in the target, the calibration model and the text."""
    population_snippets = context.population[:population]
    members = context.known.members[:MAX_TRAINING_MEMBERS]
    snippets = population_snippets + members + queries
    columns = _compute_features(model, context, snippets, len(population_snippets), include_token_means=True)
    return _fit_and_score(columns, len(population_snippets), len(members), penalty)


@attack("recall-stack")
def score_recall_stack(
    model: WhiteBox,
    context: Context,
    queries: list[Snippet],
    *,
    population: Positive[int] = POPULATION_SIZE,
    penalty: Positive[float] = L2_PENALTY,
    rounds: Literal[1, 2, 3, 4] = 2,
) -> Scores:
    """pair-stack, plus the masked-token losses of the target and the calibration model.

    `rounds` is the number of masked forward passes of each text.
    """
    population_snippets = context.population[:population]
    members = context.known.members[:MAX_TRAINING_MEMBERS]
    snippets = population_snippets + members + queries
    columns = _compute_features(model, context, snippets, len(population_snippets), include_token_means=True)
    columns["masked_loss"] = compute_masked_loss(model, snippets, rounds)
    columns["calibration_masked_loss"] = compute_masked_loss(context.calibration, snippets, rounds)
    return _fit_and_score(columns, len(population_snippets), len(members), penalty)


def _compute_features(
    model: GrayBox, context: Context, snippets: list[Snippet], population_size: int, include_token_means: bool
) -> FeatureColumns:
    calibration_columns = compute_similarity_features(
        context.calibration, snippets, population_size, include_token_means=False
    )
    columns = compute_similarity_features(model, snippets, population_size, include_token_means)
    columns |= {f"calibration_{name}": column for name, column in calibration_columns.items()}
    return columns | compute_lexical_features(snippets, population_size)


def _standardize_features(columns: FeatureColumns, train_size: int) -> FloatArray:
    from sklearn.preprocessing import StandardScaler

    features = torch.stack(list(columns.values()), dim=1).double().numpy()
    return StandardScaler().fit(features[:train_size]).transform(features)


def _fit_and_score(
    columns: FeatureColumns, population_size: int, member_count: int, penalty: float
) -> Scores:
    """Fit on the population and member rows of `columns`, and return the logits of the remaining rows."""
    from sklearn.linear_model import LogisticRegression

    train_size = population_size + member_count
    features = _standardize_features(columns, train_size)
    labels = np.arange(train_size) >= population_size
    regression = LogisticRegression(alpha=penalty, max_iter=1000).fit(features[:train_size], labels)
    return regression.decision_function(features[train_size:])
