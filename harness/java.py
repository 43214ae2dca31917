"""Builds a folder of Java sources, whose `pom.xml` only lists their dependencies."""

import os
import subprocess
from pathlib import Path

BUILD_DIR = Path(__file__).resolve().parents[1] / "target/java"
JVM_OPTIONS = ["-Duser.timezone=UTC", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"]


def java_command(project: Path, main_class: str, *jvm_options: str) -> list[str]:
    """The command that runs `main_class`. Maven, and so the network, is needed only after `pom.xml` has changed."""
    return ["java", *JVM_OPTIONS, *jvm_options, "-cp", build_java(project), main_class]


def build_java(project: Path) -> str:
    """Fetches and compiles what is out of date, and returns the class path."""
    output = BUILD_DIR / project.name
    output.mkdir(parents=True, exist_ok=True)
    pom, jars, compiled = project / "pom.xml", output / "jars.txt", output / "compiled"
    if _is_older(jars, [pom]):
        jars.unlink(missing_ok=True)
        _run(["mvn", "-B", "-q", "-f", pom, "dependency:build-classpath", f"-Dmdep.outputFile={jars}"])
    class_path = os.pathsep.join([str(output), jars.read_text().strip()])
    sources = sorted(project.glob("*.java"))
    if _is_older(compiled, [jars, *sources]):
        # The `path` lint is about the jars' manifests, several of which name files that do not exist.
        _run(["javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", class_path, "-d", output, *sources])
        compiled.touch()
    return class_path


def _is_older(product: Path, inputs: list[Path]) -> bool:
    return not product.exists() or any(product.stat().st_mtime < path.stat().st_mtime for path in inputs)


def _run(command: list[str | Path]) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stdout[:3000]}")
