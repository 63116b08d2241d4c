"""What retraining cost or gained."""

from pipehark.edge.model import Model


def compare_sensitivity(old: Model, new: Model) -> list[str]:
    """Sentences on how the smallest visible change and the threshold moved."""
    if (old.sensor, old.recipe, old.channels, old.units) != (new.sensor, new.recipe, new.channels, new.units):
        return ["The previous model has other channels or another recipe, so the two are not compared."]
    said = [f"Against the previous model: the threshold went from {old.threshold:.2f} to {new.threshold:.2f}."]
    before, after = (model.figures.get("smallest_change") for model in (old, new))
    if before and after:
        unit = f" {new.units[0]}" if new.units[0] else ""
        said.append(
            f"The smallest visible fall went from {before:.2g} to {after:.2g}{unit} ({after / before - 1:+.0%})."
        )
    elif before:
        said.append(
            "The previous model could see a leak midway between the sensors; this one takes it for an operation."
        )
    return said
