from codeprivacy.tasks.membership.traits import compute_traits


def test_traits_count_tokens_and_keywords():
    traits = compute_traits(["if x: return y", "x x"], "python")
    assert traits["length"] == [5, 2]
    assert traits["reserved_words"] == [2, 0]


def test_tfidf_of_one_distinct_token_is_one():
    assert compute_traits(["if x: return y", "x x"], "python")["tfidf"][1] == 1.0
