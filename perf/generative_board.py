"""Prints the board of cmi-generative from the shipped entries, and our attack's paired lead."""

from codeprivacy import compare, ranks, read_record
from codeprivacy.tasks.membership.metrics import get_access_level
from timing import ROOT, print_row

TPR = "tpr_at_1pct_fpr"


def print_lead(result, rivals, metric):
    """Print the paired test of `result` against the best of `rivals` by `metric`."""
    best_rival = max(rivals, key=lambda rival: rival.metrics[metric].value)
    ratio = result.metrics[metric].value / best_rival.metrics[metric].value
    comparison = compare(result, best_rival, metric)
    print(
        f"{metric}, against {best_rival.method}: {ratio:.2f}x, "
        f"lead {comparison.difference}, p = {comparison.p_value:.1g}"
    )


def main():
    results = [read_record(path)[0] for path in ROOT.glob("submissions/*/results/cmi-generative.json.gz")]
    results.sort(key=lambda result: (get_access_level(result), -result.metrics["auc"].value))
    for rank, result in zip(ranks(results), results, strict=True):
        metrics = result.metrics
        exposure_aucs = ", ".join(f"{metrics[f'auc_seen_{count}x'].value:.3f}" for count in (1, 3, 9))
        labels = [result.details["access"], rank, f"`{result.method}`"]
        print_row(
            [*labels, metrics["auc"], metrics[TPR], exposure_aucs, f"{metrics['control_auc'].value:.3f}"]
        )

    our_result = next(result for result in results if result.method == "beyond-idiom")
    rivals = [result for result in results if result is not our_result]
    print_lead(
        our_result,
        [rival for rival in rivals if get_access_level(rival) <= get_access_level(our_result)],
        TPR,
    )
    print_lead(our_result, rivals, TPR)
    print_lead(our_result, rivals, "auc")


if __name__ == "__main__":
    main()
