"""An attack on a generator that needs its weights."""

from codeprivacy.data.snippet import Snippet
from codeprivacy.tasks.membership.access.context import GenerativeContext
from codeprivacy.tasks.membership.access.generator import Weights
from codeprivacy.tasks.membership.method import Scores, attack


@attack("gradient-norm")
def score_gradient_norm(model: Weights, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """The negated gradient norm of the loss, which training reduces for members (Nasr et al., 2019)."""
    return [-norm for norm in model.gradient_norms([query.code for query in queries])]
