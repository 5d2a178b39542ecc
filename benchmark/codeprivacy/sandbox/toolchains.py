"""Compiles and runs Java, JavaScript and C++ in the sandbox, with the tools on the user's PATH.

The tests are MBXP's, which throw on a wrong answer. Each program prints a token after its last test.
"""

import re
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from codeprivacy.core.cache import get_or_build_directory
from codeprivacy.core.errors import BenchError
from codeprivacy.core.files import write_atomically
from codeprivacy.core.hashing import compute_file_sha256, compute_short_hash
from codeprivacy.core.paths import get_cache_directory
from codeprivacy.core.validation import require
from codeprivacy.sandbox.jobs import MIB, ProcessOutcome, ProgramVerdict, SandboxJob
from codeprivacy.sandbox.python import classify_early_exit
from codeprivacy.sandbox.sandbox import Sandbox, create_job_directory

LODASH_PACKAGE = "lodash@4.17.21"
LODASH_SHA256 = "4c04561befdf653aef017a42ac5addf68ea943cdfca6bdee5ce04e04e8139f54"
JVM_OPTIONS = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Xshare:auto",
    "-Xmx512m",
    "-Xss8m",
)
JAVAC_OPTIONS = ("-proc:none", "-nowarn", "-encoding", "UTF-8")
CPP_OPTIONS = ("-std=c++17", "-w", "-pipe")
INSTALLATION_ENTRIES = ("bin", "conf", "include", "lib", "lib64", "libexec", "release")
COMPILER_CPU_SECONDS = 60
COMPILER_MEMORY_BYTES = 2048 * MIB
COMPILER_OUTPUT_BYTES = 64 * MIB
SMOKE_TEST_CPU_SECONDS = 10
MAX_DETAIL_CHARACTERS = 200
STDERR_PATTERN_BY_CAUSE = {
    # A bug in MBJSP's tests reports some wrong answers as "x is not defined".
    "wrong-answer": r"did not pass|assert statement|\bx is not defined",
    "memory-limit": r"OutOfMemoryError|bad_alloc|out of memory|[Aa]llocation failed",
    "compile-error": r"SyntaxError",
}
ERROR_LINE_PATTERN = re.compile(r"error:|^\w*Error\b|Exception|what\(\)")


@dataclass(frozen=True)
class Toolchain:
    """The commands that compile and run programs in one language.

    Attributes:
        source_file_name: The name that the program is saved under.
        build_source: Takes a solution, its tests and a token, and returns the program.
        compile_command: The compiler's command line, or None for an interpreted language.
        run_command: The command line that runs the program.
        readable_paths: The paths that both commands may read.
        smoke_test: A test that passes with an empty solution.
    """

    source_file_name: str
    build_source: Callable[[str, str, str], str]
    compile_command: list[str] | None
    run_command: list[str]
    readable_paths: tuple[str, ...]
    smoke_test: str

    @property
    def id(self) -> str:
        """A hash of the executables' paths and modification times."""
        arguments = [*(self.compile_command or ()), *self.run_command]
        executables = [Path(argument) for argument in arguments if argument.startswith("/")]
        return compute_short_hash([(str(path), path.stat().st_mtime) for path in executables])

    def run_tests(self, sandbox: Sandbox, solution: str, test: str, cpu_seconds: int) -> ProgramVerdict:
        """Compile `solution` with `test` in `sandbox`, and run it with a limit of `cpu_seconds`."""
        token = secrets.token_hex(16)
        source = self.build_source(solution, test, token)
        with create_job_directory({self.source_file_name: source}) as directory:
            if self.compile_command and (error_verdict := self._compile_program(sandbox, directory)):
                return error_verdict
            job = SandboxJob(
                directory, self.run_command, readable_paths=self.readable_paths, cpu_seconds=cpu_seconds
            )
            outcome = sandbox.run_job(job)
        if token in outcome.stdout:
            return ProgramVerdict("passed")
        return _classify_failure(outcome)

    def _compile_program(self, sandbox: Sandbox, directory: str) -> ProgramVerdict | None:
        """Compile the source file in `directory`. Return a verdict only if that fails."""
        job = SandboxJob(
            directory,
            self.compile_command,
            readable_paths=self.readable_paths,
            cpu_seconds=COMPILER_CPU_SECONDS,
            memory_bytes=COMPILER_MEMORY_BYTES,
            output_bytes=COMPILER_OUTPUT_BYTES,
            is_compiler=True,
        )
        outcome = sandbox.run_job(job)
        if outcome.exit_code or outcome.exceeded_limit:
            detail = outcome.exceeded_limit or _find_error_line(outcome.stderr + outcome.stdout)
            return ProgramVerdict("compile-error", detail)
        if self.run_command[0].startswith("./"):
            Path(directory, self.run_command[0]).chmod(0o700)  # the sandbox denies the linker's chmod
        return None


def load_toolchain(language: str, sandbox: Sandbox) -> Toolchain:
    """Return the toolchain of `language`, after verifying that an empty program passes in `sandbox`."""
    factories = {
        "java": _create_java_toolchain,
        "javascript": _create_javascript_toolchain,
        "cpp": _create_cpp_toolchain,
    }
    toolchain = factories[language]()
    verdict = toolchain.run_tests(sandbox, "", toolchain.smoke_test, SMOKE_TEST_CPU_SECONDS)
    executable = (toolchain.compile_command or toolchain.run_command)[0]
    require(
        verdict.cause == "passed",
        f"a correct {language} program fails here ({verdict.cause}: {verdict.detail}).\n"
        f"Check {executable}, or leave {language} out with --set languages=...",
    )
    return toolchain


def _build_java_source(solution: str, test: str, token: str) -> str:
    # Calling equals on the expected value keeps a result from overriding the comparison.
    test = test.replace("obj1.equals(obj2)", "obj2.equals(obj1)")
    main_body = f'Main.main(a); System.out.println("{token}"); System.exit(0);'
    main_method = f"public static void main(String[] a) throws Exception {{ {main_body} }}"
    return f"{solution}\n{test}\nclass Launch {{ {main_method} }}"


def _create_java_toolchain() -> Toolchain:
    javac = _find_executable("javac", "java")
    java_home = javac.parents[1]
    # Linux distributions symlink a JDK's configuration files to /etc.
    resolved_directories = {
        path.resolve().parent for name in ("conf", "lib") for path in (java_home / name).rglob("*.*")
    }
    java_directories = [str(path) for path in sorted(resolved_directories) if "java" in str(path).lower()]
    return Toolchain(
        source_file_name="Main.java",
        build_source=_build_java_source,
        compile_command=[str(javac), *(f"-J{option}" for option in JVM_OPTIONS), *JAVAC_OPTIONS, "Main.java"],
        run_command=[str(javac.with_name("java")), *JVM_OPTIONS, "Launch"],
        readable_paths=(*_list_installation_paths(javac), *java_directories),
        smoke_test="class Main { public static void main(String[] a) {} }",
    )


def _build_javascript_source(solution: str, test: str, token: str) -> str:
    return f'{solution}\n{test}\n;require("fs").writeSync(1, "{token}"); process.exit(0);'


def _create_javascript_toolchain() -> Toolchain:
    node = _find_executable("node", "javascript")
    module_directory = _download_lodash()
    node_command = [str(node), "--max-old-space-size=512", "main.js"]
    return Toolchain(
        source_file_name="main.js",
        build_source=_build_javascript_source,
        compile_command=None,
        run_command=["/usr/bin/env", f"NODE_PATH={module_directory}", *node_command],
        readable_paths=(*_list_installation_paths(node), str(module_directory)),
        smoke_test='require("lodash")',
    )


def _download_lodash() -> Path:
    """Return a directory with lodash.js, which MBJSP's tests import. npm downloads it without installing."""
    module_directory = get_cache_directory("toolchains") / "node"
    lodash_path = module_directory / "lodash.js"
    if lodash_path.exists() and compute_file_sha256(lodash_path) == LODASH_SHA256:
        return module_directory
    npm = _find_executable("npm", "javascript")
    with tempfile.TemporaryDirectory() as pack_directory, write_atomically(lodash_path) as temporary_path:
        _run_setup_command(
            [str(npm), "pack", "--silent", LODASH_PACKAGE, "--pack-destination", pack_directory]
        )
        with tarfile.open(next(Path(pack_directory).glob("*.tgz"))) as archive:
            member = archive.extractfile("package/lodash.js")
            temporary_path.write_bytes(member.read() if member else b"")
        require(
            compute_file_sha256(temporary_path) == LODASH_SHA256,
            f"{LODASH_PACKAGE} from npm doesn't have its pinned hash. Check `npm config get registry`.",
        )
    return module_directory


def _build_cpp_source(solution: str, test: str, token: str) -> str:
    test = test.replace("int main(", "int all_tests(")
    return f'{solution}\n{test}\nint main(int n, char** a) {{ all_tests(n, a); std::puts("{token}"); }}'


def _create_cpp_toolchain() -> Toolchain:
    compiler = _find_executable("g++", "cpp")
    cache_key = compute_short_hash(str(compiler), compiler.stat().st_mtime, CPP_OPTIONS)
    include_directory = get_or_build_directory(
        get_cache_directory("toolchains") / cache_key, partial(_precompile_header, compiler)
    )
    return Toolchain(
        source_file_name="main.cpp",
        build_source=_build_cpp_source,
        compile_command=[str(compiler), *CPP_OPTIONS, f"-I{include_directory}", "main.cpp", "-o", "main"],
        run_command=["./main"],
        readable_paths=(*_list_installation_paths(compiler), str(include_directory)),
        smoke_test="#include <bits/stdc++.h>\nint main(int, char**) { return 0; }",
    )


def _precompile_header(compiler: Path, include_directory: Path) -> None:
    """Parsing the standard library takes most of a compilation's time, so it is done once."""
    output_path = include_directory / "bits" / "stdc++.h.gch"
    output_path.parent.mkdir(parents=True)
    with create_job_directory({"all.h": "#include <bits/stdc++.h>\n"}) as source_directory:
        _run_setup_command(
            [
                str(compiler),
                *CPP_OPTIONS,
                "-x",
                "c++-header",
                f"{source_directory}/all.h",
                "-o",
                str(output_path),
            ]
        )


def _find_executable(name: str, language: str) -> Path:
    if path := shutil.which(name):
        return Path(path).resolve()
    raise BenchError(
        f"{language} programs need `{name}`, which is not on the PATH.\n"
        f"Install it, or leave {language} out with --set languages=..."
    )


def _list_installation_paths(executable: Path) -> tuple[str, ...]:
    """Return the standard entries of the installation prefix, which may also contain unrelated files."""
    prefix = executable.parents[1]
    return (
        str(executable),
        *(str(prefix / name) for name in INSTALLATION_ENTRIES),
        *map(str, prefix.glob("*-linux-*")),
    )


def _run_setup_command(command: list[str]) -> None:
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    require(process.returncode == 0, f"`{' '.join(command)}` failed:\n{process.stderr[-600:]}")


def _classify_failure(outcome: ProcessOutcome) -> ProgramVerdict:
    if outcome.exceeded_limit or outcome.exit_code == 0 or not outcome.stderr:
        return classify_early_exit(outcome)
    detail = _find_error_line(outcome.stderr)
    for cause, pattern in STDERR_PATTERN_BY_CAUSE.items():
        if re.search(pattern, outcome.stderr):
            return ProgramVerdict(cause, detail)
    return ProgramVerdict("exception", detail)


def _find_error_line(output: str) -> str:
    """Return the first line of `output` that looks like an error message, or else its first line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    candidates = [line for line in lines if ERROR_LINE_PATTERN.search(line)] or lines
    return candidates[0][:MAX_DETAIL_CHARACTERS] if candidates else ""
