"""One trained model of every kind, for tests and benchmarks of the exports."""

from functools import cached_property

from pipehark.edge.model_file import save_model
from pipehark.trainer.options import TrainOptions
from pipehark.trainer.simulation import pipe_files, sound_files
from pipehark.trainer.sound.fit import train_labelled
from pipehark.trainer.train import train

KINDS = (
    *("pressure-default", "pressure-paper", "gate-default"),
    *("labelled-default", "labelled-paper", "ungated-default", "ungated-paper"),
)


class Zoo:
    """Trains each kind when it is first asked for."""

    def __init__(self, folder, *, sound_rate_hz=8000):
        self.folder, self.sound_rate_hz, self._models = folder, sound_rate_hz, {}

    @cached_property
    def pipe(self):
        return pipe_files.write_examples(self.folder / "pipe")

    @cached_property
    def sound(self):
        return sound_files.write_examples(self.folder / "sound", rate_hz=self.sound_rate_hz)

    def model(self, kind):
        if kind not in self._models:
            self._models[kind] = self._train(*kind.split("-"))
            save_model(self._models[kind], self.folder / f"{kind}.phk")
        return self._models[kind]

    def path(self, kind):
        self.model(kind)
        return self.folder / f"{kind}.phk"

    def _train(self, job, recipe):
        options = TrainOptions(recipe=recipe)
        if job in ("pressure", "gate"):
            return train([self.pipe.train if job == "pressure" else self.sound.normal], options)
        labels = self.sound.labels
        if job == "ungated":
            rows = [row for row in labels.read_text().splitlines(keepends=True) if "no-leak" not in row]
            labels = labels.with_name("leaks-only.csv")
            labels.write_text("".join(rows))
        return train_labelled(labels, options)
