"""Builds a .cu file with g++ into a library that runs on the emulation's runtime."""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudaemu import headers
from cudaemu.cache import FORMAT, cached
from cudaemu.diagnosis import diagnosis
from cudaemu.errors import BuildError, UnavailableError
from cudaemu.headers import INCLUDE
from cudaemu.rewrite import rewrite

_PACKAGE = INCLUDE.parent
_RUNTIME = _PACKAGE / "runtime"
_OLDEST_GXX = 11
_COMMON = ("-std=gnu++17", "-fPIC", "-pipe", "-fno-omit-frame-pointer", "-fcf-protection=none")
_KERNELS = (
    "-O1",
    "-w",
    "-fno-plt",
    "-fno-semantic-interposition",
    # What nvcc takes, and what CUDA code relies on.
    "-Wno-narrowing",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-ffp-contract=off",
    "-U_FORTIFY_SOURCE",
)
_CHECKS = (
    "-g1",
    # This sanitizer has no library of its own, and calls runtime/hooks.cpp at each access.
    "-fsanitize=kernel-address,alignment,bounds,integer-divide-by-zero",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=1",
    # These would move accesses out of loops, where they are to be seen each time.
    "-fno-tree-loop-im",
    "-fno-tree-ch",
    # An unused function may lack a definition or use PTX.
    "-ffunction-sections",
    "-fdata-sections",
)
_WRAPPED = ("fmaxf", "fminf", "__assert_fail", "malloc", "_Znwm", "_Znam")
"""The runtime has its own of these."""
_WRAPPED_IF_CHECKED = ("memcpy", "memmove", "memset")


def _run(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    # A preloaded sanitizer is meant for the kernels, and `diagnosis` reads English.
    environment = {**os.environ, "LD_PRELOAD": "", "LC_ALL": "C"}
    return subprocess.run(
        command,
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
    )


def _sources(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix in (".h", ".cpp"))


class Compiler:
    """`checked` kernels have each load and store checked, and their faults have a line."""

    def __init__(
        self,
        cache: Path,
        checked: bool = True,
        flags: Sequence[str] = (),
        runtime_flags: Sequence[str] = (),
    ) -> None:
        program = shutil.which("g++")
        if program is None:
            raise UnavailableError("no g++ on the PATH: the CUDA emulation is compiled with it")
        self._cache, self._runtime_flags = cache, runtime_flags
        self._program = [program, *_COMMON]
        self._nvidia = [f"-isystem{folder}" for folder in headers.include_folders()]
        self._libraries = [f"{each}/" for each in (INCLUDE, cache / FORMAT)]
        self._libraries += [f"{each}/" for each in headers.include_folders()]
        version = self._gxx(["-dumpfullversion", "-dumpversion"], INCLUDE)
        major = int(version.partition(".")[0])
        if major < _OLDEST_GXX:
            raise UnavailableError(f"g++ is {version.strip()}, older than {_OLDEST_GXX}")
        self._settings = [version, self._gxx(["-dumpmachine"], INCLUDE), *self._program]
        self._settings += self._libraries
        self._files = [*_sources(INCLUDE), *sorted(_PACKAGE.glob("*.py")), headers.version_header()]
        stand_ins = cached(cache, "stand-ins", self._settings, self._files, headers.write_stand_ins)
        self._flags = [*_KERNELS, f"-DCUDAEMU_CHECKED={int(checked)}", *_CHECKS * checked]
        # nvcc is lenient too. From 15, this would also drop a template's faulty statements unseen.
        self._flags += ["-fpermissive"] * (major < 15)
        # A variable that was never set then holds -1.7e38.
        self._flags += ["-ftrivial-auto-var-init=pattern"] * (checked and major >= 12)
        self._flags += [f"-I{INCLUDE}", f"-I{stand_ins}", *self._nvidia, *flags]
        self._wrapped = _WRAPPED + _WRAPPED_IF_CHECKED * checked
        self._prelude = INCLUDE / "cudaemu/prelude.h"

    def _gxx(self, arguments: Sequence[str], folder: Path) -> str:
        done = _run([*self._program, *arguments], folder)
        if done.returncode:
            raise BuildError(diagnosis(done.stderr, self._libraries))
        return done.stdout

    @functools.cached_property
    def runtime(self) -> Path:
        folders = ",".join(json.dumps(each, ensure_ascii=False) for each in self._libraries)
        flags = [
            *("-O2", "-fvisibility=hidden", "-fno-semantic-interposition", "-fno-strict-aliasing"),
            "-fno-optimize-sibling-calls",  # a hook passes its own frame on
            *(f"-DHEADER_FOLDERS={folders}", f"-I{INCLUDE}", *self._nvidia, *self._runtime_flags),
            *("-shared", "-Wl,-Bsymbolic", str(_RUNTIME / "runtime.cpp"), "-o", "runtime.so"),
        ]

        def build(folder: Path) -> None:
            self._gxx(flags, folder)

        files = [*_sources(_RUNTIME), INCLUDE / "cudaemu/abi.h", headers.version_header()]
        folder = cached(self._cache, "runtime", [*self._settings, *flags], files, build)
        return folder / "runtime.so"

    def precompile(self, text: str) -> None:
        """Puts `text` before every later source, and compiles it only once."""

        def build(folder: Path) -> None:
            (folder / "prelude.h").write_text(f'#include "cudaemu/prelude.h"\n{text}', "utf-8")
            self._gxx([*self._flags, "-c", "-xc++-header", "prelude.h"], folder)

        settings = [*self._settings, *self._flags, text]
        self._prelude = cached(self._cache, "prelude", settings, self._files, build) / "prelude.h"

    def preprocess(self, source: Path, options: Sequence[str] = ()) -> str:
        """`options` are such as -I and -D, with absolute paths."""
        prelude = ["-include", str(self._prelude), "-fpch-preprocess", "-ftrack-macro-expansion=0"]
        return self._gxx([*self._flags, *options, *prelude, "-E", "-xc++", str(source)], INCLUDE)

    def link(self, preprocessed: str, exported: str, folder: Path) -> Path:
        """Builds in `folder`, where gcov's files then are. `exported` is a pattern of names."""
        optimised = [flag for flag in self._flags if flag.startswith("-O")][-1] != "-O0"
        text = rewrite(preprocessed, self._libraries, optimised)
        (folder / "kernels.ii").write_text(text, "utf-8", "surrogateescape")
        (folder / "exported").write_text(f"{{ global: {exported}; __gcov_*; local: *; }};", "utf-8")
        with ThreadPoolExecutor(1) as pool:
            runtime = pool.submit(lambda: self.runtime)
            self._gxx([*self._flags, "-c", "kernels.ii"], folder)
        linker = ["--gc-sections", "-z,defs", "--version-script=exported"]
        linker += [f"--wrap={name}" for name in self._wrapped]
        # With these, g++ would link the sanitizers' own libraries.
        flags = [flag for flag in self._flags if flag not in _CHECKS]
        inputs = ["kernels.o", str(runtime.result()), f"-Wl,{','.join(linker)}"]
        self._gxx([*flags, "-shared", *inputs, "-o", "kernels.so"], folder)
        for name in ("kernels.ii", "kernels.o"):
            (folder / name).unlink()
        return folder / "kernels.so"

    def key(self) -> list[str]:
        """All that a build depends on, beside its source."""
        return [*self._settings, *self._flags, *self._runtime_flags, str(self._prelude)]

    def library(self, source: Path, exported: str, options: Sequence[str] = ()) -> Path:
        """Built once for each text that the source preprocesses to."""
        text = self.preprocess(source, options)

        def build(folder: Path) -> None:
            self.link(text, exported, folder)

        settings, files = [*self.key(), exported, text], [*self._files, *_sources(_RUNTIME)]
        return cached(self._cache, "kernels", settings, files, build) / "kernels.so"
