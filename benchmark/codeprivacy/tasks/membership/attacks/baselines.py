"""The baselines that other attacks are compared with."""

from codeprivacy.core.validation import Positive
from codeprivacy.data.snippet import Snippet
from codeprivacy.tasks.membership.access.context import Context
from codeprivacy.tasks.membership.access.encoder import GrayBox
from codeprivacy.tasks.membership.method import Scores, attack


@attack("blind")
def score_blind(model: None, context: Context, queries: list[Snippet]) -> Scores:
    """TF-IDF and logistic regression on the text. An AUC above chance shows that the split is biased."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    def get_texts(snippets: list[Snippet]) -> list[str]:
        return [f"{snippet.code}\n{snippet.doc}" for snippet in snippets]

    # Case, punctuation and indentation are features, because data sets often differ in nothing else.
    vectorizer = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]|\s{2,}", lowercase=False, sublinear_tf=True)
    classifier = make_pipeline(vectorizer, LogisticRegression())
    classifier.fit(get_texts(context.known.snippets), context.known.labels)
    return classifier.decision_function(get_texts(queries))


@attack("doc-distance")
def score_doc_distance(
    model: GrayBox, context: Context, queries: list[Snippet], *, p: Positive[float] = 2
) -> Scores:
    """The negated distance between the CLS vectors of code and docstring, which training reduces.

    `p` is the order of the norm.
    """
    code_vectors = model.embed([query.code for query in queries]).cls
    doc_vectors = model.embed([query.doc for query in queries]).cls
    return -(code_vectors - doc_vectors).norm(p=p, dim=1)
