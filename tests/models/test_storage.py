"""A saved model is the same model, and a file that is not one is refused."""

import copy
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import lrl
from lrl.losses.squared import Squared
from tests.models.mixed import draw

NEW = draw(5, 4, first=1000)


@pytest.fixture
def path(regressor, tmp_path):
    lrl.save(regressor, tmp_path / "model.lrl")
    return tmp_path / "model.lrl"


def rewrite(path, name, change):
    """Replace one member of a file, which stays a valid zip. None removes it."""
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for member, content in members.items():
            if content is not None:
                file.writestr(member, content)


def of_array(change):
    def changed(content):
        np.save(file := io.BytesIO(), change(np.load(io.BytesIO(content))))
        return file.getvalue()

    return changed


def of_header(**entries):
    return lambda content: json.dumps(json.loads(content) | entries)


@pytest.mark.slow
def test_a_new_process_gives_the_same_numbers(regressor, data, path):
    np.save(path.with_name("X.npy"), data.X.to_numpy())
    code = "import lrl, numpy as np; model = lrl.load('model.lrl'); "
    code += "np.save('out', model.predict(np.load('X.npy'), return_std=True))"
    subprocess.run([sys.executable, "-c", code], cwd=path.parent, check=True)
    assert np.array_equal(np.load(path.with_name("out.npy")), regressor.predict(data.X, True))


def test_a_loaded_model_has_every_attribute_and_learns_on(regressor, path):
    loaded = lrl.load(path)
    for name in ("choice_", "certificate_", "encoder_", "n_tasks_", "n_rows_", "n_skipped_"):
        assert getattr(loaded, name) == getattr(regressor, name)
    assert loaded.get_params() == regressor.get_params()
    assert loaded.directions().equals(regressor.directions())
    for method in ("adapt", "partial_fit"):
        ours, theirs = (getattr(copy.copy(m), method)(NEW.X, NEW.y) for m in (loaded, regressor))
        assert np.array_equal(ours.predict(NEW.X, True), theirs.predict(NEW.X, True))


@pytest.mark.parametrize("learner", ["mmw", "ofw", "ogd", "mmw-paper", "ofw-paper"])
@pytest.mark.slow
def test_a_stream_saved_at_every_call_ends_as_one_left_alone(learner, tmp_path):
    options = {"learner": learner, "oracle": "lanczos", "strength": 0.5, "refine": False}
    alone, saved = (lrl.MetaClassifier("group", tol=0.1, **options) for _ in range(2))
    for first, groups in ((0, 128), (128, 1), (129, 2), (131, 2)):
        data = draw(groups, 6, first=first)
        y = np.digitize(data.y, [0, 2])
        alone.partial_fit(data.X, y)
        lrl.save(saved.partial_fit(data.X, y), tmp_path / "model")
        saved = lrl.load(tmp_path / "model")
    asked = draw(140, 1).X
    assert saved.predict_proba(asked) == pytest.approx(alone.predict_proba(asked), abs=1e-9)
    assert (saved.n_tasks_, saved.n_rows_) == (133, 133 * 6)


def test_components_types_and_notes_come_back(tmp_path):
    learner = lrl.component("learner", "ogd", rate=0.1)
    model = lrl.MetaRegressor(3, learner=learner, types={0: "number"}, strength=1, refine=False)
    with pytest.warns(lrl.LrlWarning, match="learner= does nothing in fit"):
        model.fit(NEW.X.to_numpy(), NEW.y)
    lrl.save(model, tmp_path / "model", notes={"by": ["é", 1]})
    loaded = lrl.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.notes_) == (model.get_params(), {"by": ["é", 1]})


def test_the_file_is_json_and_plain_arrays(path):
    with zipfile.ZipFile(path) as file:
        assert json.loads(file.read("header.json"))["format"] == 3
        for name in set(file.namelist()) - {"header.json"}:
            assert np.load(file.open(name), allow_pickle=False).dtype.kind in "fiu"


def test_a_save_that_fails_midway_leaves_the_old_file(regressor, path, monkeypatch):
    def full(*arguments, **options):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space"):
        lrl.save(regressor.adapt(NEW.X, NEW.y), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_what_cannot_be_saved_is_refused(regressor, tmp_path):
    class Private(Squared): ...

    private = copy.copy(regressor).set_params(loss=Private())
    for model, name, notes, error, message in (
        (lrl.MetaRegressor(), "model", None, NotFittedError, "not fitted"),
        ("model", "model", None, lrl.InputError, "Cannot save a str"),
        (regressor, "no/model", None, lrl.InputError, "folder does not exist"),
        (regressor, "model", {"x": {1}}, lrl.InputError, "cannot be stored"),
        (private, "model", None, lrl.ComponentError, "not registered"),
    ):
        with pytest.raises(error, match=message):
            lrl.save(model, tmp_path / name, notes)
    assert not list(tmp_path.iterdir())


CHANGES = {
    "newer": ("header.json", of_header(format=4), "format 4.* Upgrade"),
    "checkpoint": ("header.json", of_header(kind="checkpoint"), "holds a checkpoint"),
    "other class": ("header.json", of_header(**{"class": "Path"}), "damaged"),
    "no plugin": (
        "header.json",
        lambda h: h.replace(b'"squared"', b'"gone"'),
        "loss 'gone'. Install",
    ),
    "half a header": ("header.json", lambda h: h[:99], "damaged"),
    "no array": ("prior.strength.npy", lambda _: None, "damaged"),
    "no mean": ("prior.representation.mean.npy", lambda _: None, "damaged"),
    "no strength": ("prior.strength.npy", of_array(np.zeros_like), "damaged"),
    "pickle": ("block0.coef.npy", of_array(lambda a: a.astype(object)), "damaged"),
    "NaN": ("block0.coef.npy", of_array(lambda a: a * np.nan), "damaged"),
    "fewer tasks": ("block0.coef.npy", of_array(lambda a: a[:, 1:]), "damaged"),
    "offsets": ("block0.evidence0.starts.npy", of_array(lambda a: a[::-1]), "damaged"),
    "array header": ("block0.coef.npy", lambda a: a.replace(b"}", b"(", 1), "damaged"),
    "false shape": (
        "block0.coef.npy",
        lambda a: a.replace(b"4), }" + b" " * 9, b"4000000000), }", 1),
        "as long as",
    ),
}


@pytest.mark.parametrize(("name", "change", "message"), CHANGES.values(), ids=CHANGES)
def test_a_changed_file_is_refused(path, name, change, message):
    rewrite(path, name, change)
    with pytest.raises(lrl.LrlError, match=message):
        lrl.load(path)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("varying", lambda a: a + 1),
        ("shared.coef", lambda a: a[:, 1:]),
        ("shared.blocks", lambda a: a + 9),
        ("shared.precision", lambda a: -a),
        ("levels.factors", lambda a: a + 1),
        ("block0.absorbed.indices", lambda a: a + 999),
        ("block0.absorbed.indptr", lambda a: np.array([0, 2, 50_000_000, 0, 0, 0])),
    ],
)
def test_a_changed_shared_part_is_refused(name, change, tmp_path):
    model = lrl.MetaRegressor("group", factors=["item"]).fit(
        NEW.X.assign(item=[*"vwxyz"] * 4), NEW.y
    )
    lrl.save(model, tmp_path / "model")
    rewrite(tmp_path / "model", f"{name}.npy", of_array(change))
    with pytest.raises(lrl.LrlError, match="damaged"):
        lrl.load(tmp_path / "model")


def test_a_flipped_bit_or_a_cut_never_changes_a_prediction(regressor, data, path):
    whole, expected, refused = path.read_bytes(), regressor.predict(data.X[:9], True), 0
    for place in np.linspace(0, len(whole) - 1, 150, dtype=int):
        for content in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            path.write_bytes(content)
            try:
                assert np.array_equal(lrl.load(path).predict(data.X[:9], True), expected)
            except lrl.InputError:
                refused += 1
    assert refused > 280


@pytest.mark.parametrize("limit", ["LARGEST", "LARGEST_HEADER"])
def test_contents_past_the_limit_are_refused_unread(regressor, path, limit, monkeypatch):
    monkeypatch.setattr(f"lrl.core.archive.{limit}", 100)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    for call in (lambda: lrl.load(path), lambda: lrl.save(regressor, path)):
        with pytest.raises(lrl.InputError, match=r"unpacks to .* The limits are"):
            call()


def test_a_path_with_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(lrl.InputError, match="Cannot open"):
            lrl.load(path)
