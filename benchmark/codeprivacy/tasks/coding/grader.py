"""Runs programs against their tests in parallel. Each distinct program runs once, through a cache."""

import json
import sys
import time
from collections.abc import Sequence

from codeprivacy.core.cache import Cache, MemoryCache, SqliteCache
from codeprivacy.core.hashing import compute_short_hash, get_source_hash
from codeprivacy.core.progress import track_progress
from codeprivacy.sandbox.jobs import ProgramVerdict
from codeprivacy.sandbox.python import run_python, verify_sandbox
from codeprivacy.sandbox.sandbox import Sandbox
from codeprivacy.sandbox.toolchains import load_toolchain
from codeprivacy.tasks.coding import evalplus, livebench
from codeprivacy.tasks.coding.datasets import ProblemFormat
from codeprivacy.tasks.coding.problems import Problem

CACHE_WRITE_INTERVAL_SECONDS = 2


def is_transient(verdict: ProgramVerdict) -> bool:
    """Return whether machine load may have caused `verdict`, which therefore must not be cached."""
    return verdict.cause in ("wall-limit", "crash") or verdict.detail == "wall-limit"


class Grader:
    """Grades programs. The constructor checks each toolchain, so that a missing one can't score 0.

    Args:
        sandbox: Runs the programs.
        problems: The problems whose languages will be graded.
        problem_format: Selects the rules by which their tests run.
        cpu_seconds: The CPU time limit of a program, or of a case if the format has cases.
        use_cache: Whether verdicts are stored on disk.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        problems: Sequence[Problem],
        problem_format: ProblemFormat,
        cpu_seconds: int,
        use_cache: bool = True,
    ) -> None:
        self.sandbox = sandbox
        self.problem_format = problem_format
        self.cpu_seconds = cpu_seconds
        self.use_cache = use_cache
        verify_sandbox(sandbox)
        other_languages = sorted({problem.language for problem in problems} - {"python"})
        self.toolchains = {language: load_toolchain(language, sandbox) for language in other_languages}

    def grade(self, programs: Sequence[tuple[Problem, str]]) -> list[ProgramVerdict]:
        """Return the verdict of each of `programs`, which pair a problem with the code to test."""
        cache = self._open_cache()
        test_hashes = {problem: self._hash_test(problem) for problem in dict(programs)}
        keys = [compute_short_hash(test_hashes[problem], code) for problem, code in programs]
        verdicts = {key: ProgramVerdict(*json.loads(value)) for key, value in cache.read(set(keys)).items()}
        pending = {key: program for key, program in zip(keys, programs, strict=True) if key not in verdicts}
        # Not `get_or_compute_many`, which would also store the verdicts that must be retried.
        unsaved: dict[str, bytes] = {}
        seconds_by_key: dict[str, float] = {}
        last_write_time = last_verdict_time = time.perf_counter()
        try:
            with track_progress("Running programs", len(pending) + len(verdicts), len(verdicts)) as advance:
                new_verdicts = self.sandbox.map(self._run_tests, pending.values())
                for key, verdict in zip(pending, new_verdicts, strict=True):
                    verdicts[key] = verdict
                    # Programs run in parallel, so each is charged the interval since the previous verdict.
                    now = time.perf_counter()
                    seconds_by_key[key] = now - last_verdict_time
                    last_verdict_time = now
                    if not is_transient(verdict):
                        unsaved[key] = json.dumps(verdict).encode()
                    if now - last_write_time > CACHE_WRITE_INTERVAL_SECONDS:
                        cache.write(unsaved, seconds_by_key)
                        unsaved = {}
                        last_write_time = now
                    advance(1)
        finally:
            cache.write(unsaved, seconds_by_key)
        return [verdicts[key] for key in keys]

    def _open_cache(self) -> Cache:
        if not self.use_cache:
            return MemoryCache()
        name = compute_short_hash(get_source_hash(), sys.version, sys.prefix, self.sandbox.isolated)
        return SqliteCache.open("verdicts", name)

    def _hash_test(self, problem: Problem) -> str:
        harness_id = (
            self.problem_format if problem.language == "python" else self.toolchains[problem.language].id
        )
        return compute_short_hash(problem.test, problem.entry_point, harness_id, self.cpu_seconds)

    def _run_tests(self, program: tuple[Problem, str]) -> ProgramVerdict:
        problem, code = program
        if self.problem_format == "evalplus":
            return evalplus.run_test_cases(self.sandbox, problem, code, self.cpu_seconds)
        if self.problem_format == "livebench":
            return livebench.run_test_cases(self.sandbox, problem, code, self.cpu_seconds)
        if problem.language != "python":
            toolchain = self.toolchains[problem.language]
            return toolchain.run_tests(self.sandbox, code, problem.test, self.cpu_seconds)
        source = f"{code}\n{problem.test}\n"
        return run_python(
            self.sandbox, source, "check", problem.entry_point, cpu_seconds=self.cpu_seconds
        ).verdict
