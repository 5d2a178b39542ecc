"""Loads a task's data and checks it against the target. Nothing here loads a model."""

from itertools import chain

from codeprivacy.core.validation import require
from codeprivacy.data.corpus import Corpus
from codeprivacy.data.splits import Manifest
from codeprivacy.tasks.membership.datasets.custom import CustomDataset
from codeprivacy.tasks.membership.task import CustomMembershipTask, MembershipTask
from codeprivacy.tasks.targets import Target


def load_membership_data(task: MembershipTask, target: Target) -> tuple[Corpus, Manifest]:
    """Return `task`'s corpus and `target`'s manifest, and raise BenchError if they don't match."""
    recipe = task.read_recipe()
    corpus = Corpus.read(recipe.corpus)
    manifest = target.manifest
    target.require_split(manifest.id, task, task.split_id)
    manifest_ids = set(chain(*manifest.members.values(), *manifest.non_members.values()))
    corpus_ids = set(chain(*recipe.select_pools(corpus.pools).values()))
    require(
        manifest_ids == corpus_ids,
        f"{target.folder} was not trained on the corpus of {task.name}. Prepare it for this task.",
    )
    return corpus, manifest


def load_custom_dataset(task: CustomMembershipTask) -> CustomDataset:
    """Read and split the members and non-members that `task` names."""
    return CustomDataset.read(
        task.members, task.non_members, task.max_characters, keep_docstrings=task.is_generative
    )
