"""Stores a whole audit of a local model, so that repeating it does not import torch."""

import json
from collections.abc import Callable

from pydantic import TypeAdapter

from codeprivacy.core.cache import SqliteCache
from codeprivacy.core.hashing import compute_short_hash
from codeprivacy.data.source.repository import SkipLog
from codeprivacy.models.installation import compute_installation_hash
from codeprivacy.tools.audit.code_groups import CodeGroups
from codeprivacy.tools.audit.model_lookup import find_checkpoints
from codeprivacy.tools.audit.result import Audit

AUDIT_KEY = "audit"
AUDIT_ADAPTER = TypeAdapter(Audit)


def get_or_compute_audit(
    compute: Callable[[], Audit],
    *,
    command: str,
    model: str,
    control: str | None,
    groups: CodeGroups,
    skipped: SkipLog,
) -> Audit:
    """Return the stored audit that has these inputs, or else store and return `compute()`.

    Args:
        compute: Runs the audit.
        command: The command line, which has every option.
        model: The name of the audited model.
        control: The name of the control, or None for the default.
        groups: The functions that were read.
        skipped: What was omitted in reading them.
    """
    checkpoint, own_control = find_checkpoints(model)
    key = compute_short_hash(
        command, checkpoint.revision, checkpoint.commit, repr(groups), skipped, compute_installation_hash()
    )
    cache = SqliteCache.open("scores", key)
    if stored := cache.read([AUDIT_KEY]):
        audit = AUDIT_ADAPTER.validate_python(json.loads(stored[AUDIT_KEY]))
        # Only a run can select a default control, so the control is checked and not part of the key.
        if own_control and not control:
            control_checkpoint = own_control.checkpoint
        else:
            control_checkpoint, _ = find_checkpoints(audit.control)
        if control_checkpoint.revision == audit.settings["control_revision"]:
            return audit
    audit = compute()
    # pydantic's own JSON rejects the surrogates in a file name that is not UTF-8.
    cache.write({AUDIT_KEY: json.dumps(AUDIT_ADAPTER.dump_python(audit), default=str).encode()})
    return audit
