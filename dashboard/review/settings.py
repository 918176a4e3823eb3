"""What `shotcaller review` passes to its server process."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic.dataclasses import dataclass

if TYPE_CHECKING:
    from fsl.tagging.review.session import ReviewSession

# Holds the path of a JSON file, since a list of recordings can exceed the size limit of a command line.
SETTINGS_VARIABLE = "SHOTCALLER_REVIEW_SETTINGS"


@dataclass(frozen=True)
class ReviewSettings:
    """The arguments of a `ReviewSession`."""

    model_path: Path
    paths: list[Path]
    home: Path
    channel: int | None = None
    device: str = "cpu"

    def open_session(
        self, report_progress: Callable[[str, int, int], object] = lambda step, done, total: None
    ) -> ReviewSession:
        from fsl.tagging.review.session import ReviewSession

        return ReviewSession(
            self.model_path,
            self.paths,
            self.home,
            channel=self.channel,
            device=self.device,
            report_progress=report_progress,
        )
