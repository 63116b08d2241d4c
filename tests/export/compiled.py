"""An exported header, compiled strictly and run as a program."""

import shutil
import subprocess

import numpy as np

GCC = shutil.which("gcc")
STRICT = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion")
_MAIN = r"""
#include <stdio.h>
#include "model.h"

int main(int count, char **words)
{
    if (count < 2 || pipehark_self_test())
        return 1;
#ifdef PIPEHARK_FEATURES
    for (double row[PIPEHARK_FEATURES], out[2]; *words[1] == 'f' && fread(row, sizeof row, 1, stdin);) {
        out[0] = pipehark_score(row);
        out[1] = pipehark_suspect(out[0]);
        fwrite(out, sizeof out, 1, stdout);
    }
#endif
#ifdef PIPEHARK_LABELS
    for (double row[PIPEHARK_CLASS_FEATURES], out[PIPEHARK_LABELS + 2];
         *words[1] == 'c' && fread(row, sizeof row, 1, stdin);) {
        out[PIPEHARK_LABELS + 1] = pipehark_classify(row, out);
        fwrite(out, sizeof out, 1, stdout);
    }
#endif
    return 0;
}
"""


def build(folder, source, *flags):
    (folder / "main.c").write_text(source)
    command = [GCC, *STRICT, *flags, "main.c", "-o", "main", "-lm"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "main"


class Compiled:
    def __init__(self, folder, header, *flags):
        (folder / "model.h").write_text(header)
        self.program = build(folder, _MAIN, *flags)

    def answers(self, stage, rows):
        """The stage's decision, and the numbers behind it."""
        done = subprocess.run([self.program, stage.port], input=rows.tobytes(), stdout=subprocess.PIPE, check=True)
        out = np.frombuffer(done.stdout).reshape(len(rows), -1)
        if stage.decision == "suspect":
            return {"score": out[:, 0], "suspect": out[:, 1]}
        return {"votes": out[:, :-1], "label": out[:, -1]}
