"""What a model stores about each reviewed candidate."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """Whether a candidate is its class. The values are stored in the model file."""

    TRUE = "true"
    FALSE = "false"
    UNSURE = "unsure"


@dataclass(frozen=True)
class Candidate:
    """An interval in seconds that may be the class `label`, with its score in [0, 1) when it was proposed."""

    label: str
    # The start of the file's SHA-256, so that labels remain valid when it is moved or renamed.
    recording_id: str
    start: float
    end: float
    score: float

    @property
    def key(self) -> tuple[str, str, float, float]:
        """Identifies the candidate whatever its score."""
        return self.label, self.recording_id, self.start, self.end


@dataclass(frozen=True)
class ReviewRecord:
    candidate: Candidate
    verdict: Verdict
    # The example or negative that the verdict added to the class. None if it is unsure.
    example_id: str | None
