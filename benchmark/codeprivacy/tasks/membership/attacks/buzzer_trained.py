"""Buzzer's white-box and gray-box attacks: a classifier on token vectors, trained on known members.

The settings `rate` and `epochs` configure the classifier. `loss`, `shadow_rate` and `shadow_epochs` configure
the distillation of the shadow encoder.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from codeprivacy.core.scratch import create_scratch_directory
from codeprivacy.core.validation import Positive
from codeprivacy.data.snippet import Snippet
from codeprivacy.inference.encoder import Encoder
from codeprivacy.tasks.membership.access.context import Context
from codeprivacy.tasks.membership.access.encoder import GrayBox, WhiteBox
from codeprivacy.tasks.membership.attacks.buzzer_classifier import train_and_score
from codeprivacy.tasks.membership.attacks.distillation import DistillationLoss, distill_shadow
from codeprivacy.tasks.membership.method import Scores, attack

# Tuned on the dev split by perf/tune.py. No setting raises the shadow attacks above chance there, so
# they keep the paper's loss and the direct classifier's learning rate.
LEARNING_RATE = 1e-3
WHITEBOX_LEARNING_RATE = 1e-4
EPOCHS = 8
SHADOW_LEARNING_RATE = 1e-3
SHADOW_EPOCHS = 3
DISTILLATION_LOSS: DistillationLoss = "mse"
FOLD_COUNT = 5
TIE_BREAK_WEIGHT = 1e-3


@dataclass(frozen=True)
class _ShadowSettings:
    loss: DistillationLoss
    shadow_learning_rate: float
    shadow_epochs: int
    classifier_learning_rate: float
    classifier_epochs: int


class _ShadowScores(NamedTuple):
    last_layer: NDArray[np.float32]
    middle_and_last_layers: NDArray[np.float32]


@attack("buzzer-whitebox")
def score_whitebox(
    model: WhiteBox,
    context: Context,
    queries: list[Snippet],
    *,
    layers: tuple[int, ...] = (),
    rate: Positive[float] = WHITEBOX_LEARNING_RATE,
    epochs: Positive[int] = EPOCHS,
) -> Scores:
    """Self-attention over the middle and last layers' token vectors, or those of `layers`."""
    codes = _get_known_and_query_codes(context, queries)
    embeddings = model.embed(codes, layers=layers or _get_middle_and_last_layers(model.depth))
    return train_and_score(embeddings, context.known.labels, rate, epochs, context.seed)


@attack("buzzer-direct", needs_members=True)
def score_direct(
    model: GrayBox,
    context: Context,
    queries: list[Snippet],
    *,
    rate: Positive[float] = LEARNING_RATE,
    epochs: Positive[int] = EPOCHS,
) -> Scores:
    """Self-attention over the last layer's token vectors."""
    embeddings = model.embed(_get_known_and_query_codes(context, queries))
    return train_and_score(embeddings, context.known.labels, rate, epochs, context.seed)


@attack("buzzer-shadow-last", needs_members=True)
def score_shadow_last(
    model: GrayBox,
    context: Context,
    queries: list[Snippet],
    *,
    loss: DistillationLoss = DISTILLATION_LOSS,
    shadow_rate: Positive[float] = SHADOW_LEARNING_RATE,
    shadow_epochs: Positive[int] = SHADOW_EPOCHS,
    rate: Positive[float] = LEARNING_RATE,
    epochs: Positive[int] = EPOCHS,
) -> Scores:
    """The classifier on the last layer of a shadow encoder, distilled from the target on known members."""
    settings = _ShadowSettings(loss, shadow_rate, shadow_epochs, rate, epochs)
    return _get_shadow_scores(model, context, queries, settings).last_layer


@attack("buzzer-shadow-mid-last", needs_members=True)
def score_shadow_mid_last(
    model: GrayBox,
    context: Context,
    queries: list[Snippet],
    *,
    loss: DistillationLoss = DISTILLATION_LOSS,
    shadow_rate: Positive[float] = SHADOW_LEARNING_RATE,
    shadow_epochs: Positive[int] = SHADOW_EPOCHS,
    rate: Positive[float] = LEARNING_RATE,
    epochs: Positive[int] = EPOCHS,
) -> Scores:
    """The classifier on the shadow encoder's middle and last layers."""
    settings = _ShadowSettings(loss, shadow_rate, shadow_epochs, rate, epochs)
    return _get_shadow_scores(model, context, queries, settings).middle_and_last_layers


@attack("buzzer-ensemble", needs_members=True)
def score_ensemble(
    model: GrayBox,
    context: Context,
    queries: list[Snippet],
    *,
    stacker: Literal["gbr", "logistic"] = "gbr",
    with_direct: bool = False,
    loss: DistillationLoss = DISTILLATION_LOSS,
    shadow_rate: Positive[float] = SHADOW_LEARNING_RATE,
    shadow_epochs: Positive[int] = SHADOW_EPOCHS,
    rate: Positive[float] = LEARNING_RATE,
    epochs: Positive[int] = EPOCHS,
) -> Scores:
    """Stacks the two shadow scores, on validation examples that neither classifier trained on.

    `stacker` selects the meta-model, and `with_direct` adds the score of `buzzer-direct` as a feature.
    """
    from sklearn.ensemble import GradientBoostingRegressor
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold

    settings = _ShadowSettings(loss, shadow_rate, shadow_epochs, rate, epochs)
    columns: list[Any] = list(_get_shadow_scores(model, context, queries, settings))
    if with_direct:
        columns.append(score_direct(model, context, queries, rate=rate, epochs=epochs))
    features = np.column_stack(columns)
    row_by_query = {query: row for row, query in enumerate(queries)}
    validation_rows = np.array([row_by_query[snippet] for snippet in context.validation.snippets])
    validation_labels = context.validation.labels

    def fit_and_predict(train_indices: Any, scored_rows: Any) -> NDArray[np.float64]:
        train_features = features[validation_rows[train_indices]]
        train_labels = validation_labels[train_indices]
        if stacker == "logistic":
            regression = LogisticRegression().fit(train_features, train_labels)
            return regression.predict_proba(features[scored_rows])[:, 1]
        trees = GradientBoostingRegressor(max_depth=1, subsample=0.5, random_state=context.seed)
        return trees.fit(train_features, train_labels).predict(features[scored_rows])

    scores = fit_and_predict(slice(None), slice(None))
    # Validation scores set the threshold, so they must be out-of-fold predictions.
    folds = StratifiedKFold(FOLD_COUNT).split(validation_rows, validation_labels)
    for train_indices, held_out_indices in folds:
        held_out_rows = validation_rows[held_out_indices]
        scores[held_out_rows] = fit_and_predict(train_indices, held_out_rows)
    # On separable classes the trees give each class one score, and the threshold would fall on that tie.
    feature_means = features.mean(axis=1)
    return scores + TIE_BREAK_WEIGHT * feature_means / (feature_means.std() or 1)


def _get_shadow_scores(
    model: GrayBox, context: Context, queries: list[Snippet], settings: _ShadowSettings
) -> _ShadowScores:
    """Return both shadow scores. Attacks with equal `settings` share one distillation and one pass."""
    member_embeddings = model.embed([snippet.code for snippet in context.known.members])
    initial_shadow = context.shadow.encoder
    labels = context.known.labels

    def distill_and_score() -> tuple[_ShadowScores, Tensor]:
        shadow_model = context.shadow.weights()
        projection = distill_shadow(
            shadow_model,
            member_embeddings,
            loss=settings.loss,
            learning_rate=settings.shadow_learning_rate,
            epochs=settings.shadow_epochs,
            seed=context.seed,
            precision=initial_shadow.precision,
        )
        with create_scratch_directory() as scratch_directory:
            shadow = Encoder(
                "the shadow",
                lambda: shadow_model,
                lambda: initial_shadow.tokenizer,
                initial_shadow.precision,
                scratch_directory,
            )
            codes = _get_known_and_query_codes(context, queries)
            two_layer_embeddings = shadow.embed(codes, _get_middle_and_last_layers(shadow.depth))
            last_layer_embeddings = shadow.embed_ids(two_layer_embeddings.ids)
            training_arguments = (
                labels,
                settings.classifier_learning_rate,
                settings.classifier_epochs,
                context.seed,
            )
            scores = _ShadowScores(
                last_layer=train_and_score(last_layer_embeddings, *training_arguments),
                middle_and_last_layers=train_and_score(two_layer_embeddings, *training_arguments),
            )
            return scores, projection(last_layer_embeddings[len(labels) :].cls)

    shadow_scores, query_vectors = context.shared(settings, distill_and_score)
    context.imitations["shadow"] = query_vectors
    return shadow_scores


def _get_known_and_query_codes(context: Context, queries: list[Snippet]) -> list[str]:
    return [snippet.code for snippet in context.known.snippets + queries]


def _get_middle_and_last_layers(depth: int) -> tuple[int, int]:
    return max(1, depth // 2), depth
