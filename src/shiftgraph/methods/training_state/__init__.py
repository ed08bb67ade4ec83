"""What a model keeps of its training samples. Samples can be added, corrected and deleted.

An incremental method is a pure function of its `TrainingState`.
"""

from shiftgraph.methods.training_state.sample_index import SampleIndex
from shiftgraph.methods.training_state.state import TrainingState
from shiftgraph.methods.training_state.statistics import SufficientStatistics

__all__ = ["SampleIndex", "SufficientStatistics", "TrainingState"]
