import pytest

from fsl.config.errors import list_dotted_keys
from fsl.config.loading import load_experiment
from fsl.config.methods import CalibratedConfig, MethodConfig
from fsl.config.presets import PRESETS
from fsl.errors import ShotcallerError
from tests.helpers import REPOSITORY

CONFIG = """# café sounds
preset = "esc50"
seed = 7
source = { kind = "folder", root = "sons/é" }
classes = { novel_val = 3, novel_test = ["dog", "cat"] }
[mix]
seed = 1
"""


@pytest.fixture
def file_experiment(tmp_path):
    (tmp_path / "experiment.toml").write_text(CONFIG)
    return load_experiment(tmp_path / "experiment.toml")


def test_relative_path_is_resolved_against_config_file(file_experiment, tmp_path):
    assert file_experiment.source.root == tmp_path / "sons/é"


def test_classes_accept_count_or_names(file_experiment):
    assert (file_experiment.classes.novel_val, file_experiment.classes.novel_test) == (3, ("dog", "cat"))


def test_top_level_seed_is_default_for_sections(file_experiment):
    assert (file_experiment.classes.seed, file_experiment.support.seed, file_experiment.mix.seed) == (7, 7, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_config_file_is_independent_of_text_encoding(tmp_path, encoding, newline):
    (tmp_path / "clean.toml").write_text(CONFIG)
    (tmp_path / "saved.toml").write_bytes(CONFIG.replace("\n", newline).encode(encoding))
    assert load_experiment(tmp_path / "saved.toml") == load_experiment(tmp_path / "clean.toml")


def test_numeric_path_override_is_resolved_against_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_experiment("folder", ["source.root=2024"]).source.root == tmp_path / "2024"


def test_override_parses_unquoted_lists():
    experiment = load_experiment("demo", ["methods=[dfsl,logistic]", "support.sizes=5,10"])
    assert (experiment.methods, experiment.support.sizes) == (("dfsl", "logistic"), (5, 10))


def test_override_preserves_sibling_keys():
    mix = load_experiment("demo", ["mix.soundscapes.base_val = 7", "mix={rate=22050}"]).mix
    assert (mix.soundscapes.base_val, mix.soundscapes.base_train, mix.rate) == (7, 3_000, 22_050)


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("esc5", "seed=1", "Did you mean 'esc50'"),
        ("missing.toml", "seed=1", "missing.toml does not exist"),
        ("demo", "preset=dmeo", "Did you mean 'demo'"),
        ("demo", "evaluation.episods=3", "Did you mean 'evaluation.episodes'"),
        ("demo", "evalution.episodes=3", "Did you mean 'evaluation.episodes'"),
        ("demo", "episodes=3", "Did you mean 'evaluation.episodes'"),
        ("demo", "workers=3", "pass --workers"),
        ("demo", "methods=dsfl", "Did you mean 'dfsl'"),
        ("demo", "encoders=whisper_tiny", "Did you mean 'whisper-tiny'"),
        ("demo", "support.conditions=polly", "Did you mean 'poly'"),
        ("demo", "evaluation.episodes=1e12", "less than or equal to 10000"),
        ("demo", "evaluation.episodes=true", "should be a number"),
        ("demo", "methods=[]", "at least one"),
        ("demo", "classes.novel_test=0", "at least 1"),
        ("demo", "mix=3", "table of settings"),
        ("demo", "seed", "KEY=VALUE"),
        ("demo", "source.root=here", "source.kind=folder"),
        ("demo", "methods=dfsl-softmax", "no meaning on mixtures"),
        ("demo", "evaluation.protocols=fixed", "no meaning on mixtures"),
        ("demo", "mix.unmixed=true", "have no SNR"),
        ("demo", "methods=my_method.py", "as in 'py:my_method'"),
        ("demo", "methods=py:code/my_method.py", "as in 'py:my_method'"),
        ("demo", "calibrated.shrinkge=1", "Did you mean 'calibrated.shrinkage'"),
        ("demo", "calibrated.shrinkage=0", "calibrated.shrinkage should be greater"),
        ("demo", "logistic.solver=newton", "logistic.solver can't be 'newton'"),
        ("demo", "method_options.py:absent.C=1", "names no method of the experiment"),
        ("demo", "method_options.dfsl.queries=1", r"options are in \[dfsl\]"),
        ("demo", "method_options.prototype=1", "should be a table"),
        ("demo", "py:my_method.C=1", "in 'method_options.py:my_method'"),
        ("folder", "seed=1", "needs source.root"),
    ],
)
def test_invalid_override_error_suggests_fix(name, override, message):
    with pytest.raises(ShotcallerError, match=message):
        load_experiment(name, [override])


@pytest.mark.parametrize(
    ("line", "message"),
    [('source.root = "C:\\Users\\me"', "single quotes"), ("preset = \u201cdemo\u201d", "curly quotes")],
)
def test_invalid_toml_error_suggests_fix_for_line(tmp_path, line, message):
    (tmp_path / "a.toml").write_text(f"seed = 1\n{line}\n")
    with pytest.raises(ShotcallerError, match=f"(?s)line 2.*{message}"):
        load_experiment(tmp_path / "a.toml")


def test_default_conditions_include_any():
    assert load_experiment("esc50").support.conditions == ("mono", "any", "poly", "mono-low-snr", "mono-high-snr")


def test_docs_list_every_config_name():
    text = "".join((REPOSITORY / "docs" / name).read_text() for name in ("configuration.md", "methods.md"))
    keys = list(list_dotted_keys())
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    # The docs list a key that several sections inherit once.
    shared_names = {f"self_training.{name}": f"calibrated.{name}" for name in CalibratedConfig.model_fields}
    shared_names |= {
        key: key.rpartition(".")[2] for key in leaves if key.rpartition(".")[2] in MethodConfig.model_fields
    }
    assert [name for name in [*leaves, *PRESETS] if f"`{shared_names.get(name, name)}`" not in text] == []
