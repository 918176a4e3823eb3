"""Chart colours. Each is visible on both the light and the dark theme."""

NEUTRAL_COLOUR = "#8A8F98"
PRIMARY_COLOUR = "#2B8CD6"
OUTLIER_COLOUR = "#E5484D"
CHANCE_COLOUR = "#C2569B"
# From Okabe and Ito's palette, which is distinguishable with the common colour vision deficiencies.
SUPPORT_COLOURS = {
    "mono": "#0072B2",
    "poly": "#D55E00",
    "mono-low-snr": "#009E73",
    "mono-high-snr": "#CC79A7",
    "any": "#E69F00",
}
METHOD_COLOURS = {
    "prototype": "#E69F00",
    "dfsl": "#0072B2",
    "logistic": "#009E73",
    "calibrated": "#D55E00",
    "self-training": "#8F3FA8",
    "retrain": "#CC79A7",
    "protonet": "#56B4E9",
    "dfsl-novel": "#B0A000",
    "dfsl-half": "#A1745B",
    "dfsl-softmax": "#9270DB",
    "base": NEUTRAL_COLOUR,
    "prototype-tuned": "#946200",
    "dfsl-tuned": "#4F5BD5",
    "logistic-tuned": "#7CB518",
    "base-half": "#B5A69A",
    "base-softmax": "#6B7A99",
    "tagger": "#00A3B4",
}
ENCODER_COLOURS = {
    "resnet18+texture": "#D55E00",
    "resnet18": "#E69F00",
    "texture": "#CC79A7",
    "logmel": NEUTRAL_COLOUR,
    "whisper-tiny": "#0072B2",
    "openl3": "#009E73",
    "conv4": "#56B4E9",
    "pann": "#9270DB",
}
CLASS_COLOURS = {"base": "#56B4E9", "novel": "#E69F00"}
LOSS_COLOURS = {"training": NEUTRAL_COLOUR, "validation": PRIMARY_COLOUR}
# For values without a reserved colour, such as custom methods. Its length is coprime with the number of marker shapes.
FALLBACK_COLOURS = ("#B03FD1", "#6BAA1E", "#E0356B", "#17A8B8", "#6469E8", "#B8742A", "#5F8F86")
