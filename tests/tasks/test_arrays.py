import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grokking.errors import UserError
from grokking.tasks.arrays import arrays
from grokking.tasks.build import build_task, with_data
from helpers import config

BASE = config()
PIXELS, DIGITS = np.arange(120, dtype=np.uint8).reshape(10, 3, 4), np.arange(10, dtype=np.uint8) % 3
KERAS = {"x_train": PIXELS[:6], "y_train": DIGITS[:6], "x_test": PIXELS[6:], "y_test": DIGITS[6:]}
FRAME = pd.DataFrame({"u": np.arange(30) / 4, "v": np.arange(30) - 9, "label": ["cat", "dog", "ant"] * 10})
CLEAN = FRAME.to_csv(index=False)


def keys(path, **options):
    return BASE.replace(task={"_target_": "grokking.tasks.arrays.arrays", "path": str(path), **options})


def saved(folder, content, **options):
    if isinstance(content, dict):
        np.savez(path := folder / "data.npz", **content)
    else:
        (path := folder / "data.csv").write_bytes(content.encode())
    return keys(path, **options)


def test_an_npz_as_keras_saves_it(tmp_path):
    task = build_task(
        saved(tmp_path, KERAS | {"X_far": PIXELS[:1], "y_far": DIGITS[:1, None], "names": np.array([{}])})
    )
    torch.testing.assert_close(task.tokens[:10], torch.tensor(PIXELS) / 255)
    assert task.labels.tolist() == [*DIGITS, 0]
    assert task.describe() == "6 train, 4 test, 1 far examples, from 12 features to 3 classes"


@pytest.mark.parametrize(
    ("x", "y", "options", "description"),
    [
        (PIXELS[:, 0].astype(int), DIGITS, {}, "4 of 112 tokens to 3 classes"),
        (PIXELS[:, 0].astype(int), DIGITS, {"inputs": "real", "targets": "real"}, "4 features to 1 real outputs"),
        (PIXELS[:, 0], DIGITS * 2.0 - 2, {"inputs": "tokens", "targets": "classes"}, "4 of 112 tokens to 3 classes"),
        (PIXELS, np.array(list("xy" * 5)), {}, "12 features to 2 classes"),
    ],
)
def test_x_and_y_are_split_by_train_frac(x, y, options, description, tmp_path):
    task = build_task(saved(tmp_path, {"x": x, "y": y}, **options))
    assert task.describe() == f"5 train, 5 test examples, from {description}"


def test_a_file_counts_by_content(tmp_path):
    first, _ = with_data(saved(tmp_path, KERAS))
    np.savez_compressed(tmp_path / "copy.npz", **dict(reversed(KERAS.items())))
    assert with_data(keys(tmp_path / "copy.npz"))[0].data_digest == first.data_digest
    assert build_task(first) is build_task(first.replace(seed=1))
    assert with_data(saved(tmp_path, KERAS | {"y_test": DIGITS[1:5].astype(int)}))[0] != first
    with pytest.raises(UserError, match="no longer"):
        build_task(first)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        ("\ufeffMeasurements,,\r\n\r\n" + CLEAN.replace("\n", ",,\r\n").replace("label", "Label"), {}),
        (FRAME.to_csv(), {}),
        (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
        (FRAME.to_csv(index=False, sep="\t", float_format="%.3e").replace("-9", "−9"), {}),
        (FRAME.to_csv(index=False, header=False), {"column": -1}),
        (FRAME.to_csv(index=False, header=[0, 1, 2]), {"column": -1}),
        (FRAME.to_csv(header=[0, 1, 2]), {"column": 2}),
        (FRAME[["label", "u", "v"]].to_csv(index=False).replace("label", "kind"), {"column": "kind"}),
        (FRAME.assign(id=1, note="x").to_csv(index=False), {"ignore": ["id", "note"]}),
        (FRAME.assign(label=[0.0, 5.0, -1.0] * 10).to_csv(index=False), {}),
    ],
)
def test_features_as_people_save_them(text, options, tmp_path):
    x, y = arrays(saved(tmp_path, text).task["path"], **options)["all"]
    assert (x.tolist(), y.tolist()) == ([[i / 4, i - 9] for i in range(30)], [1, 2, 0] * 10)


@given(st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 3), min_size=2, max_size=6), st.sampled_from([",.", ";,", "\t."]))
def test_real_numbers_are_read_exactly(tmp_path_factory, rows, signs):
    frame = pd.DataFrame([(0.5, 0.5, 0.5), *rows], columns=["u", "v", "y"])
    text = frame.to_csv(sep=signs[0], decimal=signs[1])
    x, y = arrays(saved(tmp_path_factory.getbasetemp(), text).task["path"])["all"]
    assert np.column_stack([x, y]).tolist() == frame.to_numpy().tolist()


def test_a_split_column(tmp_path):
    task = build_task(saved(tmp_path, FRAME.assign(Split=["Test", "ood", "train"] * 10).to_csv(index=False)))
    assert {name: set(y.tolist()) for name, (_, y) in task.data().items()} == {"train": {0}, "test": {1}, "ood": {2}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"images": PIXELS}, "it holds images"),
        ({"x_train": PIXELS, "y_train": DIGITS}, "no split named test"),
        ({"x": PIXELS}, "has x but no y"),
        ({"x": np.array([{}] * 10), "y": DIGITS}, "array x holds Python objects"),
        ({"x": PIXELS * 1j, "y": DIGITS}, "array x must hold whole or real"),
        (KERAS | {"y_test": DIGITS}, "test has 4 inputs but 10 targets"),
        (KERAS | {"x_train": PIXELS[:6] / 2, "x_test": PIXELS[6:] * np.nan}, "inputs of test hold nan"),
        (KERAS | {"x_test": PIXELS[6:].astype(float)}, "x_test is float64, but .* uint8"),
        (KERAS | {"x_test": PIXELS[:0]}, "array x_test has the shape"),
        ("", "no header names a column"),
        (CLEAN.replace("label", "kind"), "task.column"),
        (CLEAN.replace("u,", "y,"), "several columns"),
        (CLEAN.replace("u,", "id,"), r"task.ignore=\[id\]"),
        (CLEAN.replace("0.25,-8", "0.25,?"), r"line 3 has '\?' in the column v"),
        (CLEAN.replace("0.25,-8", ",-8"), "line 3 has '' in the column u"),
        (CLEAN.replace("0.25,-8", '0.25,"1,000"'), "line 3 has '1,000'"),
        (CLEAN.replace("0.25,-8", "0,25,-8"), "line 3 has 4 cells"),
        (CLEAN + "1,2\n", "line 32 has 2 cells"),
        (CLEAN + "1,2,NA\n", "line 32 .* missing value"),
        (CLEAN + "1,2,Cat\n", "line 32 .* 'cat' on other lines"),
        (CLEAN + "1,2,cat.\n" * 2, "line 32 .* 'cat' on other lines"),
        (CLEAN + "1,2,\uff43at\n" * 2, "line 32 .* 'cat' on other lines"),
        (CLEAN + "1,2,Total\n", "line 32 .* no other line has"),
        (FRAME.assign(label=[*"01" * 14, "1", "x"]).to_csv(), "line 31 has the target 'x'"),
        (FRAME.assign(label=range(30)).to_csv(), "task.targets=classes or task.targets=real"),
    ],
)
def test_faulty_files_name_the_line_or_the_array(content, cause, tmp_path):
    with pytest.raises(UserError, match=f"task.path=.*data.*{cause}"):
        build_task(saved(tmp_path, content))


def test_damaged_missing_and_huge_files(tmp_path):
    chosen, path = saved(tmp_path, KERAS), tmp_path / "data.npz"
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match="damaged"):
        build_task(chosen)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(path, "w") as archive:
        for name in "xy":
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(UserError, match=r"array x .* the limit"):
        build_task(chosen)
    path.unlink()
    with pytest.raises(UserError, match="cannot be read"):
        build_task(chosen)
