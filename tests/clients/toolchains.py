"""Finds the other languages' toolchains, and builds programs with them."""

import fcntl
import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TYPESCRIPT = ROOT / "clients/typescript"
LANGUAGES = ["python", "go", "typescript"]
_OLDEST = {"go": [1, 26], "node": [20, 3]}


def run(*command, cwd=ROOT, **options):
    done = subprocess.run(command, cwd=cwd, text=True, capture_output=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


@functools.cache
def _is_usable(program):
    if not shutil.which(program):
        return False
    if program not in _OLDEST:
        return True
    version = run(program, "version" if program == "go" else "--version")
    return [int(number) for number in re.findall(r"\d+", version)[:2]] >= _OLDEST[program]


def need(program, suite):
    if not _is_usable(program):
        version = ".".join(map(str, _OLDEST.get(program, ())))
        pytest.skip(f"the {suite} suite needs {program} {version}".strip())


@functools.cache
def prepare(language):
    """Builds a language's client and driver, or skips the test."""
    if language == "python":
        return
    for program in {"go": ["go"], "typescript": ["node", "npm"]}[language]:
        need(program, f"{language} client")
    with (ROOT / "Makefile").open() as makefile:
        fcntl.flock(makefile, fcntl.LOCK_EX)  # Test workers share the build folders.
        run("make", f"{language}-tools")


def driver_command(language):
    return {
        "python": [sys.executable, Path(__file__).with_name("driver.py")],
        "go": [ROOT / "clients/go/bin/driver"],
        "typescript": ["node", TYPESCRIPT / "build/driver.js"],
    }[language]


def go_project(folder):
    """Makes a module that depends on this checkout, as the docs say to."""
    prepare("go")
    folder.mkdir()
    run("go", "mod", "init", "outside", cwd=folder)
    run("go", "mod", "edit", f"-replace=turnwire.invalid/turnwire={ROOT}/clients/go", cwd=folder)
    run("go", "mod", "edit", "-require=turnwire.invalid/turnwire@v0.0.0", cwd=folder)
    return folder


def typescript_project(folder):
    """Makes an empty project, and installs the output of `npm pack` in it."""
    prepare("typescript")
    # Packing builds, so it is done on a copy: other tests are running the built files.
    source = folder.with_name("package")
    shutil.copytree(TYPESCRIPT, source, ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(TYPESCRIPT / "node_modules")
    tarball = source / run("npm", "pack", cwd=source).split()[-1]
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--prefer-offline", tarball, "@types/node@20", cwd=folder)
    return folder


def build(project, source):
    """Compiles a program's text in one of those projects, and gives the command that runs it."""
    if (project / "go.mod").exists():
        (project / "main.go").write_text(source)
        run("go", "mod", "tidy", cwd=project)
        run("go", "build", "-o", "main", cwd=project)
        return [project / "main"]
    (project / "main.ts").write_text(source)
    tsc = TYPESCRIPT / "node_modules/.bin/tsc"
    run(tsc, "--strict", "--module", "nodenext", "--types", "node", "main.ts", cwd=project)
    return ["node", project / "main.js"]
