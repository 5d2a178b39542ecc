"""Measures the Pass@k of a model, or of samples that were generated elsewhere."""

from collections import Counter
from collections.abc import Generator as GeneratorIterator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from codeprivacy.core.cost import measure_cost
from codeprivacy.core.hashing import compute_short_hash, get_source_hash
from codeprivacy.core.progress import log_info
from codeprivacy.core.validation import require
from codeprivacy.inference.sequences import Prompt, Sampling
from codeprivacy.inference.stopping import Stop
from codeprivacy.models.reasoning import find_open_marker
from codeprivacy.results.record_checks import require_same_rows
from codeprivacy.results.records import Result, describe_environment, select_raised_flags
from codeprivacy.sandbox.jobs import ProgramVerdict
from codeprivacy.sandbox.sandbox import Sandbox
from codeprivacy.tasks.coding import chat, livebench, problems
from codeprivacy.tasks.coding.datasets import ProblemSource, compute_problems_id, load_problems
from codeprivacy.tasks.coding.grader import Grader
from codeprivacy.tasks.coding.metrics import compute_estimates
from codeprivacy.tasks.coding.problems import Problem
from codeprivacy.tasks.coding.sample_files import FileSample, read_samples
from codeprivacy.tasks.coding.samples import (
    EXCLUDED_COUNT_KEY,
    detect_languages,
    drop_excluded_mbpp_samples,
    group_samples,
)
from codeprivacy.tasks.coding.settings import GenerationSettings, ScoringSettings
from codeprivacy.tasks.coding.task import NO_FILE, CodingTask

if TYPE_CHECKING:
    from codeprivacy.inference.generator import Generator
    from codeprivacy.tasks.coding.remote_generator import RemoteGenerator
    from codeprivacy.tasks.config import RunConfig

TIMEOUT_CAUSES = ("cpu-limit", "wall-limit")


class ProblemSelection(NamedTuple):
    """All the `loaded` problems, and those of them that are `selected` for evaluation."""

    loaded: list[Problem]
    selected: list[Problem]


@dataclass(frozen=True)
class SampleSet:
    """The samples to grade, and their provenance, which is copied to the result.

    Attributes:
        completions: The texts of each problem.
        finish_reasons: One for each text, in the order of `completions`.
        are_programs: Whether the texts are whole programs, which run as they are.
        known_failures: The cause of failure of each text that is not run, by its index in `finish_reasons`.
    """

    completions: dict[Problem, list[str]]
    finish_reasons: Sequence[str]
    are_programs: bool = False
    known_failures: Mapping[int, str] = field(default_factory=dict)
    model: str = ""
    model_revision: str = ""
    method: str = ""
    seed: int = 0
    environment: dict[str, str] = field(default_factory=dict)
    cost: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class CodingRunner:
    """Generates and grades the samples of `task`.

    Attributes:
        data: A file or directory of problems that replaces the task's.
        limit: The maximum number of problems of each language.
        isolated: Whether programs run in the sandbox.
        cache: Whether verdicts are stored on disk.
        only: The ids of the problems to evaluate, or None for all.
    """

    task: CodingTask
    data: Path | None
    limit: int | None
    isolated: bool
    cache: bool = True
    only: frozenset[str] | None = None

    def iter_results(self, config: "RunConfig") -> Iterator[Result]:
        """Yield a result for each seed of the validated `config`, with its model, settings and runtime."""
        settings = self.task.resolve_generation_settings(config.settings)
        selection = self.select_problems(settings.languages)
        iter_sample_sets = self._iter_local_samples if config.url is None else self._iter_remote_samples
        # The grader opens first, so that a missing toolchain is reported before hours of generation.
        with (
            self._open_grader(selection, settings) as grader,
            closing(iter_sample_sets(config, selection.selected, settings)) as sample_sets,
        ):
            for samples in sample_sets:
                yield self._grade_samples(grader, selection, samples, settings)

    def check_requirements(self) -> None:
        """Raise BenchError if the problems can't be loaded or their programs can't run."""
        with self._open_grader(self.select_problems(()), self.task.resolve_generation_settings({})):
            pass

    def evaluate_generator(
        self, generator: "Generator", overrides: Mapping[str, Any] | None = None
    ) -> Result:
        """Return the result of the open `generator` with seed 0, applying `overrides` to the settings."""
        settings = self.task.resolve_generation_settings(overrides or {})
        selection = self.select_problems(())
        with self._open_grader(selection, settings) as grader:
            samples = self._generate_samples(generator, selection.selected, settings, seed=0)
            return self._grade_samples(grader, selection, samples, settings)

    def regrade_examples(self, examples: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any]) -> Result:
        """Grade the stored `examples` again. They must have the `n` of `overrides` for each problem."""
        settings = self.task.resolve_generation_settings(overrides)
        selection = self.select_problems(settings.languages)
        expected_ids = [problem.id for problem in selection.selected for _ in range(settings.n)]
        require_same_rows(examples["id"], expected_ids)
        texts = iter(examples["completion"])
        completions = {problem: list(islice(texts, settings.n)) for problem in selection.selected}
        # A stored timeout can't raise the score, and running it again would take the whole time limit.
        timeouts = {
            index: cause for index, cause in enumerate(examples["verdict"]) if cause in TIMEOUT_CAUSES
        }
        samples = SampleSet(completions, examples["finish"], known_failures=timeouts)
        with self._open_grader(selection, settings) as grader:
            return self._grade_samples(grader, selection, samples, settings)

    def score_files(self, paths: Sequence[Path], overrides: Mapping[str, Any]) -> Result:
        """Grade the samples in all of `paths`, applying `overrides` to the settings."""
        is_evalplus = self.task.format == "evalplus"
        all_samples = [sample for path in paths for sample in read_samples(path, prefer_solution=is_evalplus)]
        task_languages = {source.language for source in self.task.sources}
        languages = tuple(sorted(detect_languages(all_samples) & task_languages))
        settings = self.task.resolve_scoring_settings(overrides, languages)
        selection = self.select_problems(sorted({*languages, *settings.languages}), settings.languages)
        file_samples = (
            drop_excluded_mbpp_samples(all_samples, selection.loaded) if is_evalplus else all_samples
        )
        groups = group_samples(file_samples, selection.loaded, selection.selected, self.task.name)
        name = ", ".join(dict.fromkeys(path.absolute().name for path in paths))
        samples = self._build_given_samples(groups, name, settings)
        with self._open_grader(selection, settings) as grader:
            result = self._grade_samples(grader, selection, samples, settings)
        extra_counts = {EXCLUDED_COUNT_KEY: len(all_samples) - len(file_samples)}
        if settings.prompt == "base" and not self._is_livebench:
            outcomes = zip(result.examples["completion"], result.examples["verdict"], strict=True)
            extra_counts[chat.MISREAD_COUNT_KEY] = sum(
                verdict != "passed" and chat.is_chat_answer(text) for text, verdict in outcomes
            )
        return replace(
            result, counts=result.counts | {key: count for key, count in extra_counts.items() if count}
        )

    def select_problems(
        self, loaded_languages: Sequence[str], selected_languages: Sequence[str] = ()
    ) -> ProblemSelection:
        """Load the problems, and select the first `limit` of each language.

        Args:
            loaded_languages: The languages to load. If empty, all of the task's.
            selected_languages: The languages to select from. If empty, all that were loaded.
        """
        task = self.task
        data_path = self.data or (None if task.problems == NO_FILE else task.problems)
        source = ProblemSource(task.format, task.sources, task.package_file)
        loaded = load_problems(source, data_path, loaded_languages)
        candidates = [problem for problem in loaded if self.only is None or problem.id in self.only]
        selected = []
        for language in sorted(set(selected_languages) or {problem.language for problem in loaded}):
            selected += [problem for problem in candidates if problem.language == language][: self.limit]
        return ProblemSelection(loaded, selected)

    @property
    def _is_livebench(self) -> bool:
        return self.task.format == "livebench"

    @contextmanager
    def _open_grader(self, selection: ProblemSelection, settings: ScoringSettings) -> Iterator[Grader]:
        with Sandbox(self.isolated) as sandbox:
            yield Grader(sandbox, selection.selected, self.task.format, settings.cpu_seconds, self.cache)

    def _build_prompt(self, problem: Problem, settings: GenerationSettings) -> Prompt:
        if settings.prompt == "base":
            return Prompt(problem.prompt, problem.stop)
        message = problem.prompt if self._is_livebench else chat.build_request(problem)
        return Prompt(message, Stop(), chat=True)

    def _build_program(self, problem: Problem, completion: str, settings: ScoringSettings) -> str:
        if self._is_livebench:
            return livebench.build_program(problem, completion)
        if settings.prompt == "chat":
            return chat.build_program(problem, completion)
        return problems.build_program(problem, completion)

    def _build_given_samples(
        self, groups: Mapping[Problem, Sequence[FileSample]], name: str, settings: ScoringSettings
    ) -> SampleSet:
        """Return the samples in `groups`. If some are whole programs, the others are completed too."""
        has_programs = any(sample.is_program for group in groups.values() for sample in group)
        require(
            not has_programs or self.task.format != "lines",
            f'{self.task.name} grades one line, not the whole programs in {name}. Give it as "completion".',
        )
        are_programs = has_programs and settings.prompt == "base" and not self._is_livebench

        def get_text(problem: Problem, sample: FileSample) -> str:
            needs_prompt = are_programs and not sample.is_program
            return problems.build_program(problem, sample.text) if needs_prompt else sample.text

        completions = {
            problem: [get_text(problem, sample) for sample in group] for problem, group in groups.items()
        }
        return SampleSet(
            completions,
            finish_reasons=["given"] * sum(map(len, completions.values())),
            are_programs=are_programs,
            model=name,
            model_revision=compute_short_hash(list(completions.values())),
            method="samples",
            environment=describe_environment(),
        )

    def _iter_local_samples(
        self, config: "RunConfig", selected: Sequence[Problem], settings: GenerationSettings
    ) -> GeneratorIterator[SampleSet]:
        from codeprivacy.inference.generator import Generator

        runtime = config.runtime
        with Generator(
            str(config.model), runtime.engine, runtime.precision, settings.tensor_parallel
        ) as generator:
            for seed in config.seeds:
                yield self._generate_samples(generator, selected, settings, seed)

    def _iter_remote_samples(
        self, config: "RunConfig", selected: Sequence[Problem], settings: GenerationSettings
    ) -> GeneratorIterator[SampleSet]:
        from codeprivacy.tasks.coding.remote_generator import RemoteGenerator

        sample_count = len(selected) * settings.n * len(config.seeds)
        with RemoteGenerator(str(config.url), str(config.model)) as generator:
            host = generator.client.host
            log_info(
                f"{host} will get the prompts of {len(selected):,} problems, in {sample_count:,} requests "
                f"for up to {settings.max_new_tokens:,} tokens each."
            )
            if config.confirm and not generator.client.is_loopback:
                require(config.confirm(), f"nothing was sent to {host}.")
            for seed in config.seeds:
                samples = self._request_completions(generator, selected, settings, seed)
                yield replace(
                    samples,
                    model=str(config.model),
                    # The server doesn't identify its weights.
                    model_revision=compute_short_hash(list(samples.completions.values())),
                    environment=describe_environment(engine="server", host=host),
                    cost={"seconds": samples.cost["seconds"]},
                )

    def _generate_samples(
        self, generator: "Generator", selected: Sequence[Problem], settings: GenerationSettings, seed: int
    ) -> SampleSet:
        from codeprivacy.models.device import get_device_name

        open_marker = ""
        if settings.prompt == "chat":
            # If the template opens a reasoning block, the stored text must show that it starts in one.
            prompt_tokenizer = generator.prompt_tokenizer
            chat_prompt = prompt_tokenizer.tokenizer.decode(prompt_tokenizer.encode_chat("x"))
            open_marker = find_open_marker(chat_prompt)
        return replace(
            self._request_completions(generator, selected, settings, seed, open_marker),
            model=generator.checkpoint.name,
            model_revision=generator.checkpoint.revision,
            environment=describe_environment(
                device=get_device_name(), precision=generator.precision, engine=generator.engine
            ),
        )

    def _request_completions(
        self,
        generator: "Generator | RemoteGenerator",
        selected: Sequence[Problem],
        settings: GenerationSettings,
        seed: int,
        open_marker: str = "",
    ) -> SampleSet:
        """Return the samples of `selected`, each preceded by `open_marker`, without their provenance."""
        prompts = [self._build_prompt(problem, settings) for problem in selected]
        sampling = Sampling(settings.max_new_tokens, settings.temperature, settings.top_p, settings.n, seed)
        seconds_before = generator.seconds
        completion_groups = generator.generate(prompts, sampling)
        all_completions = [completion for group in completion_groups for completion in group]
        return SampleSet(
            completions={
                problem: [open_marker + completion.text for completion in group]
                for problem, group in zip(selected, completion_groups, strict=True)
            },
            finish_reasons=[completion.finish for completion in all_completions],
            method="sampling" if settings.temperature else "greedy",
            seed=seed,
            cost={
                "new_tokens": sum(completion.tokens for completion in all_completions),
                "seconds": generator.seconds - seconds_before,
            },
        )

    def _run_programs(
        self, grader: Grader, samples: SampleSet, settings: ScoringSettings
    ) -> dict[str, list[Any]]:
        """Return the `examples` columns of `samples`. A sample whose prompt was too long is not run."""
        rows = [(problem, text) for problem, texts in samples.completions.items() for text in texts]
        failures = dict(samples.known_failures) | {
            index: reason
            for index, reason in enumerate(samples.finish_reasons)
            if reason == "prompt-too-long"
        }
        programs = {
            index: (problem, text if samples.are_programs else self._build_program(problem, text, settings))
            for index, (problem, text) in enumerate(rows)
            if index not in failures
        }
        verdict_by_index = dict(zip(programs, grader.grade(list(programs.values())), strict=True))
        verdict_by_index |= {index: ProgramVerdict(cause) for index, cause in failures.items()}
        verdicts = [verdict_by_index[index] for index in range(len(rows))]
        return {
            "id": [problem.id for problem, _ in rows],
            "unit": [problem.unit for problem, _ in rows],
            "language": [problem.language for problem, _ in rows],
            "completion": [text for _, text in rows],
            "finish": list(samples.finish_reasons),
            "verdict": [verdict.cause for verdict in verdicts],
            "detail": [verdict.detail for verdict in verdicts],
        }

    def _grade_samples(
        self, grader: Grader, selection: ProblemSelection, samples: SampleSet, settings: ScoringSettings
    ) -> Result:
        with measure_cost() as grading_cost:
            examples = self._run_programs(grader, samples, settings)
        problems_by_language = {
            language: [problem for problem in selection.loaded if problem.language == language]
            for language in set(examples["language"])
        }
        flags = {
            "limited": len(samples.completions) < sum(map(len, problems_by_language.values())),
            "other-data": self._differs_from_pinned_problems(problems_by_language),
            "prompt-too-long": "prompt-too-long" in examples["finish"],
            "no-sandbox": not self.isolated,
        }
        verdict_counts = dict(Counter(examples["verdict"]).most_common())
        return Result(
            task=self.task.name,
            task_version=self.task.version,
            track="controlled",
            split="test",
            split_id=compute_problems_id(list(samples.completions)),
            model=samples.model,
            model_revision=samples.model_revision,
            method=samples.method,
            method_code=get_source_hash(),
            seed=samples.seed,
            environment=samples.environment,
            settings=asdict(settings) | {"languages": sorted(problems_by_language)},
            n=len(samples.completions),
            flags=select_raised_flags(flags),
            metrics=compute_estimates(examples),
            cost=samples.cost | {"grading_seconds": grading_cost.seconds},
            counts=verdict_counts | {"cut-by-token-limit": examples["finish"].count("length")},
            details={},
            examples=examples,
        )

    def _differs_from_pinned_problems(self, problems_by_language: Mapping[str, list[Problem]]) -> bool:
        # Downloads are already verified by their SHA-256.
        if not (self.data or self.task.package_file):
            return False
        return any(
            compute_problems_id(language_problems) != self.task.problems_id.get(language)
            for language, language_problems in problems_by_language.items()
        )
