"""Pairs of prompt files in the layout of PEAP's authors."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from real_tokenizers import under

import circuitbook as cb

THEIRS = Path(__file__).parents[3] / "shared" / "outside" / "peap" / "data"
needs_theirs = pytest.mark.skipif(not THEIRS.exists(), reason="PEAP's files are not beside the repository")
pytestmark = pytest.mark.filterwarnings("ignore:.*chance", "ignore:.*PEAP's layout")

IOI = pd.DataFrame(
    [
        ["So Ann and Bob met. Bob waved to", 3, 10, " Bob", " Ann", "circuit", " Ann", 1, 2, 5, 9],
        ["Tom and Sam met. Sam waved to", 7, 9, " Sam", " Tom", "eval", " Tom", 1, 1, 4, 8],
    ],
    columns=[
        *["prompt", "prompt_id", "length", "wrong_token", "correct_token", "split", "label"],
        *["Opening", "Names", "Rest", "End"],
    ],
)
IOI_TWINS = IOI.assign(prompt=["So Kate and Joe met. Max waved to", "Dan and Ben met. Jim waved to"])
IOI_SPANS = [["So", " Ann and Bob", " met. Bob waved", " to"], ["", "Tom and Sam", " met. Sam waved", " to"]]
YEARS = pd.DataFrame(
    {"prompt": ["The war ran from 1732 to 17", "The feud ran from 1497 to 14"], "label": [32, 97]}
).assign(length=9, split="circuit", Start=1, Year=5, End=8)
YEAR_TWINS = YEARS.assign(prompt=["The war ran from 1701 to 17", "The feud ran from 1401 to 14"], label=1)
WINOBIAS = pd.DataFrame({"prompt": ["The cook paid the nurse, so she is the"]}).assign(
    correct_proffesion_idx=1, correct_token=" cook", wrong_token=" nurse", top_answer=" nurse"
)
WINOBIAS = WINOBIAS.assign(length=11, split="circuit", People=1, Rest=6, End=10)


@pytest.fixture(scope="module")
def model():
    return under("openai-community/gpt2")


@pytest.fixture
def load(model, tmp_path):
    def load(clean, twins=None, written=None, **options):
        for name, frame in {"x_clean.csv": clean, "x_counter_abc.csv": twins}.items():
            if frame is not None:
                frame.to_csv(tmp_path / name, **{"index": False} | (written or {}))
        return cb.load_task(tmp_path / "x_clean.csv", model, **options)

    return load


def spans(task):
    return task.to_frame().filter(like="span:").to_numpy().tolist()


def test_a_pair_of_files_gives_twins_answers_and_spans_and_says_so(load):
    with pytest.warns(cb.InputWarning, match="PEAP's layout: .* x_counter_abc.csv"):
        task = load(IOI, IOI_TWINS)
    frame = task.to_frame()
    assert frame["corrupted"].tolist() == IOI_TWINS["prompt"].tolist()
    assert frame[["answer", "distractor"]].to_numpy().tolist() == [[" Ann", " Bob"], [" Tom", " Sam"]]
    assert (task.spans, spans(task)) == (("Opening", "Names", "Rest", "End"), IOI_SPANS)
    assert spans(load(IOI, IOI_TWINS, n=1)) == IOI_SPANS[:1]


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        (IOI, {"index": True}),
        (IOI, {"sep": ";", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        (IOI.astype({"length": float, "Names": float}), {}),
        (IOI.rename(columns=lambda name: name.replace("_", " ").title()), {}),
        (IOI.iloc[:, ::-1], {}),
    ],
    ids=["index", "excel", "floats", "names as words", "columns reversed"],
)
def test_files_that_were_saved_again_read_alike(load, clean, written):
    assert load(clean, IOI_TWINS, written).to_frame().equals(load(IOI, IOI_TWINS).to_frame())


def test_greater_thans_answers_are_the_years_after_its_label(load, model):
    task = load(YEARS, YEAR_TWINS)
    assert task.metric == "prob_diff"
    for pair, year in zip(task.pairs, YEARS["label"], strict=True):
        assert sorted(int(model.tokenizer.decode(token)) for token in pair.answers) == [*range(year + 1, 100)]
        assert len(pair.distractors) == year + 1


def test_greater_thans_twins_in_another_order_get_a_warning(load):
    with pytest.warns(cb.InputWarning, match="line 2: .* 2 of 2 rows.* one order"):
        load(YEARS, YEAR_TWINS[::-1])


@pytest.mark.parametrize(
    ("clean", "twins", "message"),
    [
        (IOI, None, "no file of corrupted prompts"),
        (IOI, IOI_TWINS[:1], "has 1 rows, and needs a `prompt` for each of the 2"),
        (IOI, IOI_TWINS[::-1], "line 2 is not the twin of x_clean.csv, line 2"),
        (IOI.assign(Rest=[5, 0]), IOI_TWINS, "line 3: the spans .* never fall"),
        (YEARS.assign(label=[32, 99]), YEAR_TWINS, "line 3: `label` must be"),
        (WINOBIAS.assign(length=12, End=11), None, "count Llama 3's tokens"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(load, clean, twins, message):
    with pytest.raises(cb.InputError, match=message):
        load(clean, twins)


def test_two_files_of_twins_are_refused_and_none_will_do_for_a_mean(load, tmp_path):
    assert spans(load(IOI, reference="mean")) == IOI_SPANS
    IOI_TWINS.to_csv(tmp_path / "x_counter_other.csv")
    with pytest.raises(cb.InputError, match="Leave only one"):
        load(IOI, IOI_TWINS)


def test_spans_that_count_other_tokens_are_not_used(load):
    longer = {"length": [11, 9], "End": [10, 8]}
    with pytest.warns(cb.InputWarning, match="`length` is 11 tokens, and .* makes 10"):
        assert "Names" not in load(IOI.assign(**longer), IOI_TWINS.assign(**longer)).spans


@pytest.mark.parametrize(("top", "answer"), [(" nurse", " nurse"), (" cook", " cook")])
def test_winobias_takes_the_mistake_as_its_answer_only_if_the_model_always_made_it(load, top, answer):
    task = load(WINOBIAS.assign(top_answer=top))
    assert (task.reference, task.to_frame()["answer"][0]) == ("mean", answer)


@needs_theirs
@pytest.mark.filterwarnings("ignore:.*(repeat|same|equal)")
@pytest.mark.parametrize(
    "file", sorted(THEIRS.glob("gpt2/*/*/*clean.csv")), ids=lambda file: "/".join(file.parts[-3:-1])
)
def test_each_of_the_authors_pairs_loads_with_its_own_cuts(model, file):
    task, theirs = cb.load_task(file, model), pd.read_csv(file)
    frame, (twin,) = task.to_frame(), file.parent.glob("*counter*")
    assert frame["clean"].tolist() == theirs["prompt"].tolist()
    assert frame["corrupted"].tolist() == pd.read_csv(twin)["prompt"].tolist()
    lengths = frame.filter(like="span:").map(cache(lambda text: len(model.tokenizer.tokenize(text))))
    starts = 1 + lengths.cumsum(axis="columns") - lengths
    assert (starts.to_numpy() == theirs[list(task.spans)].to_numpy()).all()
    if "IO_token" in theirs:
        assert frame["answer"].tolist() == theirs["IO_token"].tolist()
    else:
        years = [int(re.search(r"\d\d(\d\d)", prompt)[1]) for prompt in theirs["prompt"]]
        assert [len(pair.answers) for pair in task.pairs] == [99 - year for year in years]


@needs_theirs
def test_the_authors_winobias_files_are_refused_on_gpt2(model):
    files = list(THEIRS.glob("*/wino_bias/*/*.csv"))
    assert files
    for file in files:
        with pytest.raises(cb.InputError, match="Llama 3's tokens"):
            cb.load_task(file, model)
