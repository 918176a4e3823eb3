"""DFSL whose generator trains on classes held out from the base model (Wang et al., ICASSP 2021, section 4.4)."""

from fsl.config.methods import DfslConfig
from fsl.evaluation.support import Episodes
from fsl.methods import dfsl
from fsl.methods.base import FitResult, Learner, State
from fsl.methods.context import MethodContext
from fsl.methods.parameters import MethodParameters

REGISTRATION = {"dfsl-novel": {"version": 1, "section": "dfsl", "fitted": True, "episodic": True, "variant": "half"}}


def fit_method(context: MethodContext, parameters: MethodParameters[DfslConfig], validation: Episodes) -> FitResult:
    """Train the weight generator, with the held-out base classes as each episode's novel classes."""
    return dfsl.fit_generator(context, context.include_held_out_classes(), parameters, validation)


def create_learner(context: MethodContext, parameters: MethodParameters[DfslConfig], state: State) -> Learner:
    return dfsl.create_learner(context, parameters, state)


def fit_defaults(context: MethodContext, parameters: MethodParameters[DfslConfig]) -> FitResult:
    """As `fit_method`, for a fixed number of steps."""
    return dfsl.fit_generator(context, context.include_held_out_classes(), parameters, None)
