"""The `method.py` that `bench new` writes for a membership task. `{name}` is the method's name."""

GENERATOR_TEMPLATE = '''\
from codeprivacy import GenerativeContext, Probabilities, Scores, Snippet, attack


@attack("{name}")
def method(model: Probabilities, context: GenerativeContext, queries: list[Snippet]) -> Scores:
    """A higher score means "member". The annotation of `model` is the access that it needs."""
    code = [query.code for query in queries]
    pairs = zip(model.read(code), context.reference.read(code), strict=True)
    return [target.likelihood - reference.likelihood for target, reference in pairs]
'''

ENCODER_TEMPLATE = '''\
from codeprivacy import Context, GrayBox, Scores, Snippet, attack


@attack("{name}")
def method(model: GrayBox, context: Context, queries: list[Snippet], *, p: float = 1) -> Scores:
    """A higher score means "member". Keyword arguments are the method's settings."""
    code = model.embed([query.code for query in queries]).cls
    doc = model.embed([query.doc for query in queries]).cls
    return -(code - doc).norm(p=p, dim=1)
'''
