"""The Hugging Face commits of the models and data sets that the papers' protocols use."""

PINNED_REVISIONS = {
    "code-search-net/code_search_net": "bd0cf261e357a3eb5c8fba490d23ec1a1cd59555",
    "codellama/CodeLlama-7b-hf": "6c284d1468fe6c413cf56183e69b194dcfa27fe6",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "google-bert/bert-base-cased": "cd5ef92a9fb2f889e972770a36d4ed042daf221e",
    "microsoft/codebert-base": "3b0952feddeffad0063f274080e3c23d75e7eb39",
    "microsoft/graphcodebert-base": "2b0488a7bb0eefc7041f1bb2cad1ab26b0da269d",
    "microsoft/unixcoder-base": "5604afdc964f6c53782a6813140ade5216b99006",
    "Qwen/CodeQwen1.5-7B": "5ce5a1554e50a9e3bb236de7c0b8a2a1746186e4",
}


def get_pinned_revision(repo_id: str) -> str | None:
    """Return the pinned commit of the hub repository `repo_id`, or None if it has no pin."""
    return PINNED_REVISIONS.get(repo_id)
