"""Named experiments. Each lists only what differs from the defaults in `fsl.config.schema`."""

_FSD50K_SOUNDSCAPES = {
    "base_train": 200_000,
    "base_val": 30_000,
    "base_test": 30_000,
    "novel_val": 8_000,
    "novel_test": 8_000,
}
_FSD50K_MIX: dict[str, object] = {"rate": 44_100, "soundscapes": _FSD50K_SOUNDSCAPES}
_FSD50K: dict[str, object] = {
    "source": {"kind": "fsd50k"},
    "encoders": ["openl3"],
    "mix": _FSD50K_MIX,
    "evaluation": {"protocols": ["disjoint", "paper"]},
}
_FSD_MIX_SOUNDSCAPES = _FSD50K_SOUNDSCAPES | {"base_train": 205_039}

_CONTINUAL_METHODS = ["base", "retrain", "protonet", "prototype", "dfsl", "base-half", "dfsl-half", "dfsl-novel"]
_CONTINUAL: dict[str, object] = {
    "methods": _CONTINUAL_METHODS,
    "support": {"sizes": [5], "conditions": ["any"]},
    "evaluation": {"protocols": ["fixed"]},
}

PRESETS: dict[str, dict[str, object]] = {
    "demo": {
        "source": {"kind": "demo"},
        "encoders": ["logmel"],
        "mix": {
            "soundscapes": {
                "base_train": 3_000,
                "base_val": 1_000,
                "base_test": 1_500,
                "novel_val": 500,
                "novel_test": 500,
            }
        },
        "training": {"features": 512, "max_steps": 3_000, "validate_every": 250},
        "dfsl": {"max_steps": 600},
        "support": {"sizes": [5, 20]},
        "evaluation": {"episodes": 30, "validation_episodes": 5},
    },
    "esc50": {"source": {"kind": "esc50"}},
    "esc50-field": {"source": {"kind": "esc50"}, "mix": {"recipe": "field"}},
    "esc50-encoders": {
        "source": {"kind": "esc50"},
        "encoders": ["logmel", "conv4", "whisper-tiny", "hf:openai/whisper-base", "hf:facebook/wav2vec2-base-960h"],
        "mix": {
            "soundscapes": {
                "base_train": 1_500,
                "base_val": 500,
                "base_test": 1_000,
                "novel_val": 600,
                "novel_test": 800,
            }
        },
        "training": {"max_steps": 1_000, "validate_every": 250},
        "support": {"sizes": [5], "conditions": ["mono"]},
    },
    "esc50-continual": _CONTINUAL
    | {
        "source": {"kind": "esc50"},
        "encoders": ["hf:openai/whisper-base"],
        "methods": [*_CONTINUAL_METHODS, "logistic", "base-softmax", "dfsl-softmax"],
        "mix": {"unmixed": True},
        # Without these limits, the losses decrease negligibly for several times as many steps.
        "training": {"max_steps": 3_000},
        "dfsl": {"max_steps": 2_000},
        "protonet": {"max_steps": 2_000},
    },
    "esc50-cnn14": _CONTINUAL
    | {
        "source": {"kind": "esc50"},
        "encoders": ["pann:frozen"],
        "mix": {"unmixed": True},
        "protonet": {"encoder": "pann"},
        "dfsl": {"query_matrix": True},
    },
    "audioset": _CONTINUAL
    | {
        "source": {"kind": "audioset"},
        "encoders": ["pann"],
        "classes": {"base": 100, "novel_val": 20, "novel_test": 20},
        "mix": {"unmixed": True, "unmixed_seconds": 10},
    },
    "folder": {"source": {"kind": "folder"}, "mix": {"recipe": "field"}},
    "annotated": {
        "source": {"kind": "annotated"},
        "methods": ["prototype", "dfsl", "logistic", "calibrated", "self-training", "tagger"],
        "support": {"sizes": [5, 10, 20]},
    },
    "fsd50k": _FSD50K,
    "paper": _FSD50K
    | {
        "methods": ["prototype", "dfsl", "logistic"],
        "mix": _FSD50K_MIX | {"renderer": "scaper"},
        "dfsl": {"query_matrix": True},
        "logistic": {"solver": "scikit-learn"},
    },
    "fsd-mix": _FSD50K | {"source": {"kind": "fsd-mix"}, "mix": _FSD50K_MIX | {"soundscapes": _FSD_MIX_SOUNDSCAPES}},
    "paper-encoders": _FSD50K
    | {
        "encoders": ["conv4", "pann", "openl3-scratch", "openl3"],
        "methods": ["dfsl"],
        "dfsl": {"query_matrix": True},
        "support": {"sizes": [5], "conditions": ["mono"]},
    },
}
