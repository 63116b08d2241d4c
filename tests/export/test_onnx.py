import json

import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec.structs import replace
from onnx import numpy_helper

from export.zoo import KINDS
from pipehark.edge.detector import detect_source, open_for
from pipehark.edge.model_file import model_hash
from pipehark.edge.onnx_scoring import Graph, with_onnx
from pipehark.errors import ModelError
from pipehark.export import onnx_converters
from pipehark.export.onnx_graph import onnx_bytes
from pipehark.export.stages import probe_rows, stages_of


@pytest.mark.parametrize("kind", KINDS)
def test_the_edge_raises_the_same_alarms_through_the_graph(kind, zoo, cli, tmp_path, monkeypatch):
    model, path = zoo.model(kind), tmp_path / "new" / f"{kind}.onnx"
    assert cli("export", zoo.path(kind), "--format", "onnx", "-o", path.parent)[0] == 0
    recording = zoo.pipe.test / "large-1.csv" if model.sensor == "pressure" else zoo.sound.leak

    def events(model):
        traces = []
        with open_for(model, recording) as source:
            found = list(detect_source(model, source, traces.append))
        return found, np.concatenate([trace.score for trace in traces])

    (expected, scores), swapped = events(model), with_onnx(model, path)
    assert model_hash(swapped) == model_hash(model)
    for stage, method in ((model.novelty, "score"), (model.classifier, "scores"), (model.classifier, "strangeness")):
        if stage:
            monkeypatch.delattr(type(stage), method)  # so that NumPy cannot be what answers
    assert events(swapped) == (expected, pytest.approx(scores, abs=1e-5))
    assert kind == "pressure-paper" or "leak" in [event.event for event in expected]  # which misses many


def test_the_file_describes_itself_and_pins_its_versions(zoo):
    model = zoo.model("labelled-default")
    data = onnx_bytes(model)
    graph = onnx.load_from_string(data)
    assert (graph.ir_version, {one.domain: one.version for one in graph.opset_import}) == (8, {"": 17, "ai.onnx.ml": 3})
    session = onnxruntime.InferenceSession(data)
    said = session.get_modelmeta().custom_metadata_map
    assert said["model_hash"] == model_hash(model)
    assert tuple(json.loads(said["feature_names"])) == model.novelty.feature_names
    assert tuple(json.loads(said["class_feature_names"])) == model.classifier.feature_names
    assert tuple(json.loads(said["labels"])) == (*model.classifier.labels, "unknown")
    assert [one.name for one in session.get_inputs()] == ["features", "class_features"]
    outputs = {one.name for one in session.get_outputs()}
    assert outputs == {"score", "suspect", "class_scores", "strangeness", "votes", "label"}
    assert onnx_bytes(model) == data


@pytest.mark.parametrize("kind", ["pressure-default", "pressure-paper", "labelled-paper"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e308])
def test_no_broken_feature_reads_as_normal(kind, value, zoo):
    model = zoo.model(kind)
    graph = Graph(model, onnx_bytes(model), kind)
    for stage in stages_of(model):
        rows = np.tile(probe_rows(stage, 4)[0], (len(stage.frozen.centre), 1))
        np.fill_diagonal(rows, value)
        found = graph.run(stage.port, rows, [stage.decision])[stage.decision]
        assert set(found) == {True if stage.decision == "suspect" else len(model.classifier.labels)}


@pytest.mark.parametrize("kind", KINDS)
def test_the_probes_reach_every_decision_and_its_boundary(kind, zoo):
    for stage in stages_of(zoo.model(kind)):
        answers = stage.answers(probe_rows(stage, 256))
        assert len(set(answers[stage.decision])) == (answers["votes"].shape[1] if "votes" in answers else 2)
        assert (stage.margin(answers) < 1e-3).sum() > 30


def test_a_graph_that_disagrees_is_not_written(zoo, cli, tmp_path, monkeypatch):
    right = onnx_converters._sphere_score
    monkeypatch.setattr(onnx_converters, "_sphere_score", lambda *given: right(*given) * 1.0001)
    status, _, said = cli("export", zoo.path("gate-default"), "--format", "onnx", "-o", tmp_path)
    assert (status, "differs from the model" in said, list(tmp_path.iterdir())) == (2, True, [])


def test_a_graph_of_another_model_or_a_damaged_one_is_refused(zoo, tmp_path):
    model, path = zoo.model("labelled-default"), tmp_path / "line.onnx"
    data = onnx_bytes(model)
    damaged, unnamed = onnx.load_from_string(data), onnx.load_from_string(data)
    weights = next(one for one in damaged.graph.initializer if tuple(one.dims) == model.classifier.weights.shape)
    weights.CopyFrom(numpy_helper.from_array(model.classifier.weights[::-1], weights.name))
    del unnamed.metadata_props[:]
    with pytest.raises(ModelError, match="No such file"):
        with_onnx(model, path)
    for content, cause in (
        (onnx_bytes(replace(model, threshold=2.0)), "exported from model"),
        (unnamed.SerializeToString(), "no pipehark model"),
        (damaged.SerializeToString(), "damaged"),
        (data[: len(data) // 2], "not an ONNX graph"),
        (b"", "not an ONNX graph"),
    ):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=f"line.onnx: .*{cause}"):
            with_onnx(model, path)


@pytest.mark.parametrize("form", ["onnx", "c"])
def test_bad_input_is_named(form, zoo, cli, tmp_path):
    (tmp_path / "cut.phk").write_bytes(zoo.path("gate-default").read_bytes()[:-1])
    for model, folder, cause in (
        (tmp_path / "cut.phk", tmp_path / "out", "cut short"),
        (zoo.path("gate-default"), tmp_path / "cut.phk", "takes a folder"),
    ):
        status, _, said = cli("export", model, "--format", form, "-o", folder)
        assert (status, cause in said) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["cut.phk"]


@pytest.mark.parametrize(("form", "name"), [("onnx", "gate.onnx"), ("c", "gate.h")])
def test_an_output_named_as_a_file_is_that_file(form, name, zoo, cli, tmp_path):
    assert cli("export", zoo.path("gate-default"), "--format", form, "-o", tmp_path / "new" / name)[0] == 0
    assert (tmp_path / "new" / name).is_file()
