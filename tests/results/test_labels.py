"""Different configurations of one method never share a row."""

from dataclasses import replace

from codeprivacy.results.labels import label_series
from codeprivacy.results.records import Estimate, Result
from codeprivacy.results.summaries import build_flag_warnings, build_seed_summary, group_by_configuration
from codeprivacy.results.tables import tabulate_results

CHANCE = Estimate(0.5, 0.4, 0.6)


def make_result(seed=0, **settings):
    return Result(
        task="task",
        task_version=1,
        track="controlled",
        split="test",
        split_id="id",
        model="model",
        model_revision="revision",
        method="attack",
        method_code="code",
        settings=settings,
        seed=seed,
        n=10,
        flags=[],
        metrics={"auc": CHANCE},
        cost={},
        counts={},
        environment={},
        details={},
        examples={},
    )


def count_rows(results):
    return len(tabulate_results("", "", results, lambda _: {}, lambda result: result.metrics).rows)


def test_settings_split_a_method_and_seeds_do_not():
    groups = group_by_configuration([make_result(seed, k=k, p=1) for seed in (0, 1) for k in (1, 2)])
    actual = [(group[0].method, len(group)) for group in groups]
    assert actual == [("attack (k=1)", 2), ("attack (k=2)", 2)]


def test_single_seed_has_no_seed_summary():
    groups = group_by_configuration([make_result(k=1), make_result(k=2), make_result(k=2)])
    assert build_seed_summary(groups, "auc") == []


def test_flag_warning_names_the_flagged_configuration():
    results = [make_result(k=1), replace(make_result(k=2), flags=["limited"])]
    [warning] = build_flag_warnings(results, {"limited": "a partial run", "other": "not raised"})
    assert warning.text == "limited (attack (k=2)): a partial run."


def test_report_separates_settings_with_a_long_common_prefix():
    assert count_rows([make_result(reference="x" * 30 + suffix) for suffix in "ab"]) == 2


def test_report_separates_results_that_share_only_some_columns():
    wider_result = replace(make_result(n=5), metrics={"auc": CHANCE, "f1": CHANCE})
    assert count_rows([make_result(n=1), wider_result]) == 2


def test_figure_series_get_distinct_labels():
    assert label_series(["A", "A"], [make_result(k=1), make_result(k=2)]) == ["A (k=1)", "A (k=2)"]
