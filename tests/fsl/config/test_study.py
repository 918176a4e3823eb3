import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsl.config.loading import load_experiment
from fsl.config.study import load_study, parse_sweep
from fsl.errors import ShotcallerError
from shotcaller.overrides import format_sweeps

STUDY_FILE = """
preset = "demo"

[study]
name = "head size"
seeds = 2
sweep = { training.features = [64, 128], "support.sizes" = [[1, 2], [5]] }
"""


def list_experiments(plan):
    return [planned.experiment for planned in plan.runs]


@pytest.fixture
def study_path(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY_FILE)
    return tmp_path / "study.toml"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2.5,1e-3", [1, 2.5, 0.001]),
        (" true , false, ", [True, False]),
        ("logmel,hf:openai/whisper-base@2", ["logmel", "hf:openai/whisper-base@2"]),
        ("[a,b],[c],d", [["a", "b"], ["c"], "d"]),
        ("[5, 10],20", [[5, 10], 20]),
        ("""'a,b', "c]" """, ["a,b", "c]"]),
        ("{a=1, b='x,y'},{a=2}", [{"a": 1, "b": "x,y"}, {"a": 2}]),
        ("Bob's birds,Ann's frogs", ["Bob's birds", "Ann's frogs"]),
        ("2024-01-01,007", ["2024-01-01", "007"]),
    ],
)
def test_sweep_has_one_value_per_item(text, expected):
    assert parse_sweep(f"key={text}") == ("key", expected)


@given(
    st.lists(
        st.recursive(st.text() | st.integers(-9, 9) | st.booleans(), lambda items: st.lists(items, max_size=3)),
        min_size=1,
        max_size=4,
    )
)
def test_python_values_round_trip_through_sweep_syntax(values):
    assert parse_sweep(*format_sweeps({"key": values})) == ("key", values)


def test_runs_are_cartesian_product():
    plan = load_study("demo", sweeps=["calibrated.shrinkage=0.1,1", "encoders=logmel,conv4"], seeds=2, folds=3)
    settings = [
        (item.calibrated.shrinkage, item.encoders, item.mix.seed, item.classes.fold) for item in list_experiments(plan)
    ]
    assert len(settings) == len(set(settings)) == 24


def test_seeds_start_at_configured_seed():
    assert [item.training.seed for item in list_experiments(load_study("demo", ["seed=7"], seeds=2))] == [7, 8]


def test_explicit_section_seed_is_constant():
    experiments = list_experiments(load_study("demo", ["classes.seed=0"], seeds=2))
    assert [(item.classes.seed, item.mix.seed) for item in experiments] == [(0, 0), (0, 1)]


def test_sweep_sets_hyperparameter_of_custom_method():
    plan = load_study("demo", ["methods=py:my.knn"], ["method_options.py:my.knn.k=1,[3,5]"])
    assert [item.method_options["py:my.knn"] for item in list_experiments(plan)] == [{"k": 1}, {"k": [3, 5]}]


def test_file_equals_options(study_path):
    expected = load_study("demo", sweeps=["training.features=64,128", "support.sizes=[1,2],[5]"], seeds=2)
    assert load_study(study_path).runs == expected.runs


def test_options_replace_files_values(study_path):
    plan = load_study(study_path, ["support.sizes=3"], ["training.features=32"], seeds=1)
    assert [(item.training.features, item.support.sizes) for item in list_experiments(plan)] == [(32, (3,))]


def test_swept_path_in_file_is_relative_to_file(tmp_path):
    (tmp_path / "study.toml").write_text("[study.sweep]\nsource.root = ['a', 'b']")
    roots = [item.source.root for item in list_experiments(load_study(tmp_path / "study.toml"))]
    assert roots == [tmp_path / "a", tmp_path / "b"]


@pytest.mark.parametrize(
    ("preset", "overrides", "sweeps", "options"),
    [
        ("demo", ["classes.seed=0"], ["methods=[prototype,dfsl],logistic"], {"seeds": 2, "folds": 2, "name": 'a "b"'}),
        ("demo", ["mix.soundscapes.base_test=9"], ["mix.soundscapes={base_train=5},{base_val=7}", "seed=3,4"], {}),
        ("folder", ["encoders=openl3"], ["source.root=a,b", "weights.openl3=one.h5,two.h5"], {}),
        ("demo", [], ["preset=demo,esc50"], {}),
        ("demo", [], ["mix.recipe=paper,field"], {}),
    ],
)
def test_stored_config_reproduces_runs(tmp_path, preset, overrides, sweeps, options):
    plan = load_study(preset, overrides, sweeps, **options)
    (tmp_path / "stored.toml").write_text(plan.toml)
    assert list_experiments(load_study(tmp_path / "stored.toml")) == list_experiments(plan)


def test_stored_config_has_resolved_defaults():
    assert "base_penalty = " in load_study("demo", sweeps=["calibrated.shrinkage=1,2"]).toml


@pytest.mark.parametrize(
    ("sweeps", "options", "message"),
    [
        (["training.feature=1,2"], {}, "Did you mean 'training.features'"),
        (["training.features=64,-1"], {}, "With training.features=-1: training.features should be"),
        (["training.features"], {}, "--sweep takes KEY=A,B"),
        (["support.sizes=[1,2"], {}, "balanced brackets"),
        (["training.features=64,64"], {}, "the value 64 twice"),
        (["seed=1", "seed=2"], {}, "seed is swept twice"),
        (["seed=1,2"], {"seeds": 2}, "seed can't be swept"),
        (["support={sizes=[1]}"], {}, "such as support.sizes"),
        ([], {"seeds": 100, "folds": 11}, "1,100 runs, and the limit is 1,000"),
        ([], {"seeds": 0}, "study.seeds should be greater than or equal to 1"),
        ([], {"name": "latest"}, "name can't be 'latest'"),
    ],
)
def test_invalid_study_is_rejected(sweeps, options, message):
    with pytest.raises(ShotcallerError, match=message):
        load_study("demo", sweeps=sweeps, **options)


@pytest.mark.parametrize(("name", "expected"), [(" head\xa0size\n", "head size"), ("\U0001f426\u200d\u2b1b",) * 2])
def test_name_accepts_pasted_text(name, expected):
    assert load_study("demo", name=name).config.name == expected


def test_misspelt_study_key_is_rejected():
    with pytest.raises(ShotcallerError, match="Did you mean 'folds'"):
        load_study("demo", ["study.fold=5"])


def test_single_run_rejects_study_file(study_path):
    with pytest.raises(ShotcallerError, match="shotcaller study"):
        load_experiment(study_path)
